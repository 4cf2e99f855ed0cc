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
  void commit();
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
};

}  // namespace ilk::io
