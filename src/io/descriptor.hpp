// An open file descriptor, whose reads and writes can be cancelled while they wait.
#pragma once

#include <sys/stat.h>

#include <cerrno>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "core/job.hpp"

namespace ilk::io {

using FileStatus = struct stat;

/// Throws the `FileError` that reads `name: cannot action: reason`.
[[noreturn]] void refuse_file(std::string_view name, std::string_view action, int code = errno);

class Descriptor {
 public:
  /// Takes over what `open` or `dup` has just returned, or throws if that call failed.
  Descriptor(int number, const std::string& name, Job& job);
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  [[nodiscard]] int number() const { return number_; }
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const FileStatus& status() const { return status_; }
  [[nodiscard]] bool is_regular() const { return S_ISREG(status_.st_mode); }

  /// Returns 0 only at the end. With an offset it leaves the file's position as it is.
  size_t read_some(std::span<char> to, std::optional<int64_t> offset = {});
  /// Fills `to` unless the file ends first. Any thread may call it, and it reports no progress.
  [[nodiscard]] size_t read_at(std::span<char> to, int64_t offset) const;
  void write(std::string_view bytes);

 private:
  void wait_for(short event);

  int number_;
  std::string name_;
  Job& job_;
  FileStatus status_{};
};

}  // namespace ilk::io
