// Keeps freed blocks by size, without a lock, as the process may fork at any time.
#include "core/scratch.hpp"

#include <atomic>
#include <bit>

#include "core/buffer.hpp"
#include "core/pages.hpp"

namespace ilk {
namespace {

constexpr size_t least_block = size_t{64} << 10;
constexpr size_t most_kept = size_t{256} << 20;

/// Shelf i holds blocks of 2^i bytes.
std::atomic<Pages*> shelves[std::bit_width(most_kept)][32];
std::atomic<size_t> kept_bytes = 0;

std::unique_ptr<Pages> take(int shelf) {
  for (std::atomic<Pages*>& place : shelves[shelf]) {
    if (Pages* pages = place.exchange(nullptr)) {
      kept_bytes -= size_t{1} << shelf;
      return std::unique_ptr<Pages>(pages);
    }
  }
  return nullptr;
}

void put_back(int shelf, Pages* pages) {
  kept_bytes += size_t{1} << shelf;
  for (std::atomic<Pages*>& place : shelves[shelf]) {
    if (pages != nullptr) pages = place.exchange(pages);
  }
  if (pages != nullptr) kept_bytes -= size_t{1} << shelf;
  delete pages;
  // Other sizes go first: they may be left from work that is over.
  for (int turn = 1; turn <= std::ssize(shelves); ++turn) {
    while (kept_bytes > most_kept && take((shelf + turn) % std::ssize(shelves))) continue;
  }
}

}  // namespace

std::shared_ptr<void> allocate_scratch(size_t bytes, const Job& job) {
  if (bytes < least_block || bytes > most_kept / 4 || job.memory_limit() < 8 * most_kept) {
    return allocate_host(bytes);
  }
  // Rounding up costs little, as only the pages that are written take memory.
  const int shelf = std::countr_zero(std::bit_ceil(bytes));
  std::unique_ptr<Pages> pages = take(shelf);
  if (!pages) {
    pages = std::make_unique<Pages>();
    pages->resize(size_t{1} << shelf);
  }
  char* start = pages->data();
  return {start, [shelf, block = pages.release()](void* /*start*/) { put_back(shelf, block); }};
}

}  // namespace ilk
