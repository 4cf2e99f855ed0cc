// Writes and checks the frame.
#include "io/container.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <fstream>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "ilk/error.hpp"
#include "io/descriptor.hpp"

namespace ilk::io {
namespace {

/// The line ends show a transfer that took the file for text.
constexpr std::string_view magic = "\x89ILK\r\n\x1a\n";
constexpr size_t alignment = 64;
constexpr size_t block_bytes = Guard::block_bytes;

struct Head {
  std::array<char, 8> magic;
  std::uint32_t kind;
  std::uint32_t version;
};

struct Tail {
  std::uint64_t body_bytes;
  std::array<char, 8> magic;
};

template <class T>
T read_at(std::string_view bytes, size_t offset) {
  T value;
  std::memcpy(&value, bytes.data() + offset, sizeof value);
  return value;
}

template <class T>
std::string_view bytes_in(const T& value) {
  return as_bytes(std::span(&value, 1));
}

/// The number tells blocks apart that have changed places.
std::uint64_t checksum(std::string_view block, size_t number) {
  return XXH3_64bits(block.data(), block.size()) + number;
}

}  // namespace

ContainerWriter::ContainerWriter(const FileKind& kind, std::function<void(std::string_view)> write)
    : write_(std::move(write)) {
  put(bytes_in(Head{.magic = read_at<std::array<char, 8>>(magic, 0),
                    .kind = kind.number,
                    .version = kind.version}));
}

void ContainerWriter::put_blocks(std::string_view blocks) {
  for (size_t at = 0; at < blocks.size(); at += block_bytes) {
    checksums_.push_back(checksum(blocks.substr(at, block_bytes), checksums_.size()));
  }
  write_(blocks);
}

void ContainerWriter::put(std::string_view bytes) {
  size_ += bytes.size();
  while (!bytes.empty()) {
    const size_t whole = block_.empty() ? std::min<size_t>(bytes.size() / block_bytes, 16) : 0;
    const std::string_view piece =
        bytes.substr(0, whole > 0 ? whole * block_bytes : block_bytes - block_.size());
    bytes.remove_prefix(piece.size());
    if (whole > 0) {
      put_blocks(piece);
    } else if (block_.append(piece).size() == block_bytes) {
      put_blocks(block_);
      block_.clear();
    }
  }
}

Extent ContainerWriter::add(std::string_view section) {
  put(std::string((alignment - (size_ % alignment)) % alignment, '\0'));
  const Extent extent{.offset = size_, .bytes = section.size()};
  put(section);
  return extent;
}

void ContainerWriter::finish(std::string_view directory) {
  add(bytes_in(add(directory)));
  put_blocks(block_);
  write_(as_bytes<std::uint64_t>(checksums_));
  write_(bytes_in(Tail{.body_bytes = size_, .magic = read_at<std::array<char, 8>>(magic, 0)}));
}

Container::Container(std::shared_ptr<const void> owner, std::string_view bytes, std::string name,
                     const FileKind& kind)
    : Guard(bytes.data(), bytes.size()),
      owner_(std::move(owner)),
      name_(std::move(name)),
      kind_(kind.name) {
  if (!bytes.starts_with(magic)) {
    throw InputError(fmt::format("{}: this is not an ilk {}", name_, kind_));
  }
  if (bytes.size() < alignment + sizeof(Tail) || !bytes.ends_with(magic)) {
    refuse("it is truncated, or does not end as it should");
  }
  const auto head = read_at<Head>(bytes, 0);
  if (head.version > kind.version) {
    throw InputError(fmt::format(
        "{}: this {} has format version {}, and this ilk reads up to {}: unless the file is "
        "damaged, upgrade ilk",
        name_, kind_, head.version, kind.version));
  }
  body_ = bytes.substr(0, read_at<Tail>(bytes, bytes.size() - sizeof(Tail)).body_bytes);
  const size_t blocks = (body_.size() + block_bytes - 1) / block_bytes;
  if (body_.size() + (blocks * sizeof(std::uint64_t)) + sizeof(Tail) != bytes.size()) {
    refuse("its size is not what it says");
  }
  check(body_.data(), sizeof(Head));
  if (head.kind != kind.number) {
    throw InputError(fmt::format("{}: this is an ilk file, but no {}", name_, kind_));
  }
  const size_t last = body_.size() - sizeof(Extent);
  check(body_.data() + last, sizeof(Extent));
  directory_ = section(read_at<Extent>(body_, last));
  check(directory_.data(), directory_.size());
}

std::shared_ptr<const Container> Container::map(const std::filesystem::path& path,
                                                const FileKind& kind, Job& job) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), path.string(), job);
  if (S_ISDIR(file.status().st_mode)) refuse_file(path.string(), "read", EISDIR);
  if (!file.is_regular()) {
    throw InputError(
        fmt::format("{}: an {} is mapped, so it must be a regular file", path.string(), kind.name));
  }
  const auto size = static_cast<size_t>(file.status().st_size);
  const size_t mapped = std::max<size_t>(size, 1);
  void* memory = mmap(nullptr, mapped, PROT_READ, MAP_SHARED, file.number(), 0);
  if (memory == MAP_FAILED) refuse_file(path.string(), "map");
  std::shared_ptr<void> owner(memory, [mapped](void* start) { munmap(start, mapped); });
  return std::make_shared<Container>(
      std::move(owner), std::string_view(static_cast<char*>(memory), size), path.string(), kind);
}

bool Container::recognises(const std::filesystem::path& path) {
  if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored)) return false;
  std::string start(magic.size(), '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  return starts_one(start);
}

bool Container::starts_one(std::string_view bytes) { return bytes.starts_with(magic); }

std::string_view Container::section(Extent extent) const {
  if (extent.offset % alignment != 0 || extent.offset > body_.size() ||
      extent.bytes > body_.size() - extent.offset) {
    refuse("a section lies outside the file");
  }
  return body_.substr(extent.offset, extent.bytes);
}

void Container::check_all(std::string_view bytes, Job& job) const {
  constexpr int64_t piece = 64 * block_bytes;
  job.for_each(ceil_div(std::ssize(bytes), piece), job.threads(),
               [&](int64_t task, int /*worker*/) {
                 const std::string_view some = bytes.substr(task * piece, piece);
                 check(some.data(), some.size());
                 job.advance(static_cast<double>(some.size()));
               });
}

void Container::test(size_t block) const {
  const std::string_view bytes = body_.substr(block * block_bytes, block_bytes);
  const std::string_view stored(body_.end() + (block * sizeof(std::uint64_t)), 8);
  if (checksum(bytes, block) == read_at<std::uint64_t>(stored, 0)) return;
  refuse(fmt::format("bytes {} to {} do not match their checksum", block * block_bytes,
                     (block * block_bytes) + bytes.size() - 1));
}

void Container::refuse(std::string_view problem) const {
  throw InputError(fmt::format("{}: the {} is damaged: {}. Restore it, or build it again", name_,
                               kind_, problem));
}

}  // namespace ilk::io
