// An output that appears whole or not at all, and never in the place of an input.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "core/job.hpp"
#include "io/descriptor.hpp"

namespace ilk::io {

/// Writes a temporary file beside the target, which `commit` renames and anything else removes.
/// Standard output (`-`), devices and FIFOs cannot be replaced, so they are written in place.
class OutputFile {
 public:
  OutputFile(const std::filesystem::path& path, std::span<const std::filesystem::path> inputs,
             Job& job);

  void write(std::string_view bytes) { file_.write(bytes); }
  /// Whether `rewrite_start` works, which it does for a temporary file.
  [[nodiscard]] bool can_rewrite() const { return !temporary_.path.empty(); }
  /// Replaces the first bytes. Later writes go on at the end.
  void rewrite_start(std::string_view bytes);
  /// Does the part of `commit` that may fail for want of room, or be cancelled. Write no more then.
  void sync();
  void commit();
  [[nodiscard]] bool has_same_target(const OutputFile& other) const;
  [[nodiscard]] bool is_regular() const { return file_.is_regular(); }

 private:
  /// Removes its file unless the path has been cleared.
  struct Temporary {
    Temporary() = default;
    Temporary(const Temporary&) = delete;
    Temporary& operator=(const Temporary&) = delete;
    ~Temporary();

    std::filesystem::path path;
  };

  int open_target(std::span<const std::filesystem::path> inputs);

  std::string name_;
  Job& job_;
  std::filesystem::path target_;
  Temporary temporary_;
  std::optional<mode_t> mode_;  ///< of the file that is being replaced
  Descriptor file_;
  bool synced_ = false;
};

}  // namespace ilk::io
