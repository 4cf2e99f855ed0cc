// The frame of ilk's own file formats: a kind, a version, sections, and checksums over every byte.
// docs/indexes.md has the layout.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/job.hpp"
#include "core/rows.hpp"

namespace ilk::io {

struct FileKind {
  std::uint32_t number;
  std::uint32_t version;  ///< what is written; every earlier one is read too
  std::string_view name;  ///< for messages
};

/// A section's place in the file. It starts on a multiple of 64.
struct Extent {
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
};

template <class T>
std::string_view as_bytes(std::span<const T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

/// Writes from start to end, and never goes back.
class ContainerWriter {
 public:
  ContainerWriter(const FileKind& kind, std::function<void(std::string_view)> write);

  Extent add(std::string_view section);
  /// `directory` says where the other sections are.
  void finish(std::string_view directory);

 private:
  void put(std::string_view bytes);
  void put_blocks(std::string_view blocks);

  std::function<void(std::string_view)> write_;
  std::string block_;  ///< the bytes of an unfinished block
  std::vector<std::uint64_t> checksums_;
  std::uint64_t size_ = 0;
};

class Container final : public Guard {
 public:
  /// `bytes` lives as long as `owner` does. Checks only the frame and the directory.
  Container(std::shared_ptr<const void> owner, std::string_view bytes, std::string name,
            const FileKind& kind);
  static std::shared_ptr<const Container> map(const std::filesystem::path& path,
                                              const FileKind& kind, Job& job);
  /// Whether `path` is a regular file that starts as a container of any kind does.
  static bool recognises(const std::filesystem::path& path);
  static bool starts_one(std::string_view bytes);

  [[nodiscard]] std::string_view directory() const { return directory_; }
  /// Its bytes are not yet checked.
  [[nodiscard]] std::string_view section(Extent extent) const;
  /// Checks bytes of the file on the job's threads, and counts a unit for each.
  void check_all(std::string_view bytes, Job& job) const;
  [[nodiscard]] std::string_view body() const { return body_; }

  /// Throws the `InputError` that calls the file damaged.
  [[noreturn]] void refuse(std::string_view problem) const;

 private:
  void test(size_t block) const override;

  std::shared_ptr<const void> owner_;
  std::string name_;
  std::string_view kind_;
  std::string_view body_;  ///< all that comes before the checksums
  std::string_view directory_;
};

}  // namespace ilk::io
