// Reads one tile on a thread of its own while the job's threads, or its GPU, use the one before.
#include "core/tiles.hpp"

#include <algorithm>
#include <chrono>
#include <future>
#include <utility>

#include "core/budget.hpp"

namespace ilk {

Feed::Feed(RowSource& source)
    : rows_(MatrixView(nullptr, source.type(), 0, source.columns())), source_(&source) {}

std::optional<int64_t> Feed::rows() const {
  return source_ != nullptr ? source_->rows() : rows_.rows;
}

RowSet Feed::shape() const {
  RowSet like = rows_;
  like.rows = rows().value_or(int64_t{1} << 40);
  return like;
}

std::optional<double> Feed::share_before(int64_t end) const {
  const auto all = rows();
  if (!all) return source_->share_read();
  return static_cast<double>(end) / static_cast<double>(std::max<int64_t>(*all, 1));
}

int64_t Feed::read(const Destination& to, int64_t first, int64_t count, Job& job) const {
  const auto all = rows();
  if (!all) return source_->read(to.data, count);
  count = std::min(count, *all - first);
  if (source_ == nullptr) {
    copy_rows(to, rows_.slice(first, count), job);
  } else {
    const auto fill = [&](void* place, int64_t from, int64_t some) {
      source_->read_at(place, first + from, some);
    };
    fill_rows(to, count, columns(), fill, job);
  }
  return count;
}

void Feed::cancel() const {
  if (!rows()) source_->cancel();
}

void for_each_tile(const Feed& feed, int64_t first, int64_t tile_rows, Device device, Job& job,
                   const std::function<void(const Tile&)>& use) {
  const int64_t end = feed.rows().value_or(INT64_MAX);
  if (const RowSet* all = feed.in_memory(); all != nullptr && all->is_sparse()) {
    // Picked rows are packed on the host first.
    if (device.is_cuda() && all->picked != nullptr) {
      const Claim claim{.wanted = tile_rows, .each = feed.row_bytes(), .share = 0.5, .reserve = 0};
      tile_rows = grant_units(Device::cpu(), claim, job);
    }
    for (int64_t count = 0; first < end; first += count) {
      count = all->rows_within(first, tile_rows);
      const Matrix copy = copy_to(device, all->slice(first, count), job);
      const Hold hold(job, device, bytes_of(copy));
      use({.rows = copy, .first = first, .share = feed.share_before(count).value_or(0)});
    }
  }
  if (first >= end) return;
  tile_rows = std::min(tile_rows, end - first);
  const int64_t spare_rows = std::min(tile_rows, end - first - tile_rows);
  const Hold hold(job, device, (tile_rows + spare_rows) * feed.row_bytes());
  const Matrix buffers[] = {allocate_rows(device, tile_rows, feed.columns(), feed.type(), job),
                            allocate_rows(device, spare_rows, feed.columns(), feed.type(), job)};
  wait_for(device, job);

  double share = feed.share_before(first).value_or(0);
  const auto read = [&](const Matrix& buffer, int64_t from, Job& reader) -> Tile {
    const int64_t count = feed.read({.data = buffer.data(), .device = device, .type = feed.type()},
                                    from, tile_rows, reader);
    const double before = std::exchange(share, feed.share_before(from + count).value_or(0));
    return {.rows = buffer.view().slice(0, count), .first = from, .share = share - before};
  };
  // A thread that waits for the disk is lost to the job, unless a GPU does the work.
  const Resources silent{.threads = device.is_cuda() ? job.threads() : (job.threads() + 3) / 4,
                         .memory_limit = job.memory_limit(),
                         .stream = job.resources().stream};
  Job reader(silent);
  Tile tile = read(buffers[0], first, job);
  for (int turn = 1; tile.rows.rows == tile_rows && tile.first + tile_rows < end; turn ^= 1) {
    const bool ahead = job.threads() > 1 && feed.allows_other_threads();
    std::future<Tile> next = std::async(ahead ? std::launch::async : std::launch::deferred, read,
                                        std::cref(buffers[turn]), tile.first + tile_rows,
                                        std::ref(ahead ? reader : job));
    try {
      use(tile);
      while (next.wait_for(std::chrono::milliseconds(20)) == std::future_status::timeout) {
        job.advance();
      }
    } catch (...) {
      reader.cancel();
      feed.cancel();
      throw;  // `next` waits for its thread
    }
    tile = next.get();
  }
  if (tile.rows.rows > 0) use(tile);
}

}  // namespace ilk
