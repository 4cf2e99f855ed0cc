// The exceptions that ilk throws. Each message names the cause and, where there is one, the remedy.
#pragma once

#include <stdexcept>
#include <string>

namespace ilk {

class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An argument, or the content of a file, is wrong.
class InputError : public Error {
 public:
  using Error::Error;
};

/// The system could not open, read or write a file.
class FileError : public Error {
 public:
  FileError(const std::string& message, int code) : Error(message), code_(code) {}
  /// The `errno` of the call that failed.
  [[nodiscard]] int code() const { return code_; }

 private:
  int code_;
};

/// The job cannot run within its memory limit, or the memory ran out.
class MemoryError : public Error {
 public:
  using Error::Error;
};

/// The GPU that was asked for is absent, or it failed.
class DeviceError : public Error {
 public:
  using Error::Error;
};

/// For a progress callback to throw when the job should stop.
class Cancelled : public Error {
 public:
  Cancelled() : Error("cancelled") {}
};

}  // namespace ilk
