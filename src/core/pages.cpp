// Grows a mapping with mremap, which moves page tables instead of bytes.
#include "core/pages.hpp"

#include <fmt/format.h>
#include <sys/mman.h>

#include <algorithm>
#include <memory>

#include "ilk/error.hpp"
#include "ilk/resources.hpp"

namespace ilk {
namespace {

constexpr size_t huge_page = size_t{2} << 20;

}  // namespace

void prefer_huge_pages(void* start, size_t bytes) {
  constexpr size_t page = 4096;
  if (bytes > 4 * huge_page && std::align(page, page, start, bytes) != nullptr)
    static_cast<void>(madvise(start, bytes / page * page, MADV_HUGEPAGE));
}

void refuse_allocation(size_t bytes) {
  throw MemoryError(fmt::format("out of memory: could not allocate {}", format_bytes(bytes)));
}

Pages::~Pages() {
  if (data_ != nullptr) static_cast<void>(munmap(data_, size_));
}

std::span<char> Pages::room(size_t offset, size_t count) {
  if (offset + count > size_) resize(offset + count + (offset / 2));
  return {data_ + offset, count};
}

void Pages::resize(size_t bytes) {
  const bool large = bytes > 4 * huge_page;
  // The kernel aligns a mapping for huge pages only if its length is a multiple of them.
  bytes = large ? (bytes + huge_page - 1) / huge_page * huge_page : std::max<size_t>(bytes, 1);
  void* memory = data_ != nullptr ? mremap(data_, size_, bytes, MREMAP_MAYMOVE)
                                  : mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                                         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) refuse_allocation(bytes);
  data_ = static_cast<char*>(memory);
  size_ = bytes;
  // Rescoring reads rows at random, which on small pages costs a TLB miss each.
  prefer_huge_pages(data_, size_);
}

}  // namespace ilk
