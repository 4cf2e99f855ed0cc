// The bytes of a file, a pipe or standard input, unpacked if they are compressed.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "core/job.hpp"
#include "io/decoder.hpp"
#include "io/descriptor.hpp"

namespace ilk::io {

/// What messages call the input at `path`.
std::string input_name(const std::filesystem::path& path);

class Source {
 public:
  /// Opens `path`, or standard input for `-`.
  Source(const std::filesystem::path& path, Job& job);
  /// A stream with no file of its own. `feed` gives some bytes, and none only at the end.
  Source(std::string name, Job& job, std::function<size_t(std::span<char>)> feed);

  /// From here on gives the unpacked bytes, if what follows is gzip or zstd.
  void unpack();

  /// The next `count` bytes or more, and fewer only at the end. Valid until the next peek or read.
  std::string_view peek(size_t count) { return ahead_.size() >= count ? ahead_ : refill(count); }
  /// Passes over bytes that `peek` has shown.
  void skip(size_t count) { ahead_.remove_prefix(count); }
  /// Fills `to`, unless the end comes first. Large reads bypass the buffer.
  size_t read(std::span<char> to);
  /// Passes over `count` bytes, unless the end comes first, and returns how many.
  int64_t discard(int64_t count);

  /// Known only for a regular file that is not compressed.
  [[nodiscard]] std::optional<int64_t> bytes_left() const;
  /// Where the next byte lies in the file; for a compressed one, roughly.
  [[nodiscard]] int64_t offset() const {
    return position_ - std::ssize(decoder_ ? packed_ : ahead_);
  }
  /// Where `bytes_left` is known: fills `to` without moving. Any thread may call it.
  void read_at(std::span<char> to, int64_t offset) const;

  /// These two are only for a source that was opened by its path.
  [[nodiscard]] const FileStatus& status() const { return file_->status(); }
  [[nodiscard]] int descriptor() const { return file_->number(); }

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] Job& job() const { return job_; }
  /// Throws the `InputError` that reads `name: problem`.
  [[noreturn]] void refuse(std::string_view problem) const;

 private:
  std::string_view refill(size_t count);
  size_t produce(std::span<char> to);
  size_t read_file(std::span<char> to);

  std::string name_;
  Job& job_;
  std::optional<Descriptor> file_;
  std::function<size_t(std::span<char>)> feed_;
  int64_t position_ = 0;  ///< of the descriptor
  bool ended_ = false;
  std::unique_ptr<Decoder> decoder_;
  std::string packed_buffer_;
  std::string_view packed_;  ///< the part of `packed_buffer_` not yet unpacked
  std::string buffer_;
  std::string_view ahead_;  ///< the part of `buffer_` not yet passed over
};

}  // namespace ilk::io
