// Sweeps the pieces of a snapshot, and moves an automatic index to a GPU.
#include "search/index/view.hpp"

#include <algorithm>
#include <mutex>

#include "core/budget.hpp"
#include "core/csr.hpp"
#include "core/plugin.hpp"
#include "search/index/update.hpp"

namespace ilk::knn {
namespace {

/// The segments that are not ready for `device`, as one.
RowSet unready_items(const Snapshot& snapshot, Device device) {
  RowSet all = snapshot.shape();
  all.rows = 0;
  for (const Piece& piece : snapshot.pieces) {
    if (piece.segment->preparation(device) == nullptr) all.rows += piece.segment->items().rows;
  }
  return all;
}

double seconds_on_cpu(const Snapshot& snapshot, int64_t queries, Job& job) {
  if (!snapshot.sparse) return cpu_seconds(snapshot.size(), snapshot.columns, queries, job);
  double seconds = 0;
  for (const Piece& piece : snapshot.pieces)
    seconds += sparse_cpu_seconds(piece.segment->products_per_query(job), queries, job);
  return seconds;
}

}  // namespace

void prepare(const Snapshot& snapshot, Device device, Job& job) {
  const RowSet unready = unready_items(snapshot, device);
  if (unready.rows == 0) return;
  Hold hold(job, device, held_bytes(snapshot, device));
  const bool whole = device.is_cuda() && fits_gpu(unready, device, snapshot.metric, job);
  job.value_units(0);
  for (const Piece& piece : snapshot.pieces) {
    if (piece.segment->preparation(device) != nullptr) continue;
    try {
      hold.add(piece.segment->prepare(device, whole, job).held_bytes);
    } catch (const Unscorable&) {
      throw InputError("the items have changed since they were indexed");
    }
  }
}

Residence::Residence(Device request, const RowSet& items)
    : home_(first_device(request, items)), automatic_(request == Device{} && !home_.is_cuda()) {}

bool Residence::wants_gpu(const Snapshot& snapshot, int64_t queries, Job& job) {
  if (!automatic_) return false;
  const double seconds = seconds_on_cpu(snapshot, queries, job);
  constexpr double round_trip = 200e-6;
  if (seconds < round_trip * static_cast<double>(snapshot.pieces.size())) return false;
  if (has_moved_) return gpu_problem(0).empty();

  const Device gpu = Device::cuda(0);
  const RowSet items = unready_items(snapshot, gpu);
  if (rent_.fetch_add(seconds) + seconds < upload_seconds(items.bytes(), job)) return false;
  rent_ = 0;
  // Other threads carry on with the CPU meanwhile.
  const std::unique_lock lock(moving_, std::try_to_lock);
  if (!lock || !gpu_problem(0).empty()) return false;
  gpu_manages([&] {
    // Postings are of no use without the rows.
    const size_t codes =
        code_size_on(gpu, items, snapshot.metric, job).kept + (snapshot.sparse ? items.bytes() : 0);
    require_memory(gpu, (codes / 2 * 3) + (size_t{64} << 20), "the index", job);
    prepare(snapshot, gpu, job);
    has_moved_ = true;
  });
  return has_moved_;
}

IndexView::IndexView(std::shared_ptr<const Snapshot> snapshot, Residence& residence,
                     std::initializer_list<Device> others)
    : snapshot_(std::move(snapshot)),
      residence_(residence),
      suits_first_gpu_(suit_first_gpu(others)) {}

void IndexView::sweep(const Asked& asked, const HostFilter& filter, Collector& collector,
                      double share, Job& job) {
  const auto sweep_on = [&](Device device) {
    prepare(*snapshot_, device, job);
    // A call whose limit is too low for the codes, which exist anyway, means its own buffers.
    const size_t held = held_bytes(*snapshot_, device);
    const Hold hold(job, device, held + (held / 8) <= limit_of(device, job) ? held : 0);
    DeviceChoice choice(device, false, job);
    Sweep sweep(metric(), asked, filter, collector, choice, job);
    for (const Piece& piece : snapshot_->pieces) {
      const double per_row = share * static_cast<double>(piece.live) /
                             static_cast<double>(snapshot_->size()) /
                             static_cast<double>(piece.segment->items().rows);
      for (const Preparation::Slice& slice : piece.segment->preparation(device)->slices) {
        Part part = slice.part;
        part.hidden = piece.hidden().from(slice.first);
        sweep.visit(part, per_row * static_cast<double>(part.items.rows));
      }
    }
  };
  const bool scans = !filter.allow.given();
  if (scans && suits_first_gpu_ && residence_.wants_gpu(*snapshot_, asked.queries.rows, job) &&
      gpu_manages([&] { sweep_on(Device::cuda(0)); })) {
    return;
  }
  sweep_on(residence_.home());
}

MatrixView IndexView::own_rows(int64_t first, std::span<int64_t> ids, Matrix& copy, Job& job) {
  if (snapshot_->pieces.size() == 1 && !snapshot_->pieces[0].removed) {
    const Segment& segment = *snapshot_->pieces[0].segment;
    const Labels labels = segment.labels();
    for (int64_t i = 0; i < std::ssize(ids); ++i) ids[i] = labels.of(first + i);
    const RowSet& all = segment.checked_items(job);
    const RowSet rows = all.slice(first, all.rows_within(first, std::ssize(ids)));
    if (rows.picked == nullptr && rows.guard == nullptr) return rows.stored;
    return copy = copy_to(Device::cpu(), rows, job);
  }
  if (ids_.empty()) ids_ = snapshot_->ids();
  std::copy_n(ids_.begin() + first, ids.size(), ids.begin());
  const size_t room = snapshot_->sparse ? ids.size() * row_bytes(shape().stored) : SIZE_MAX;
  return copy = snapshot_->vectors(ids, job, room);
}

}  // namespace ilk::knn
