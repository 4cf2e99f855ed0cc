// Deals rows to bins, pads them to quads, and marks where they end.
#include "sparse/quads.hpp"

#include <algorithm>

namespace ilk::sparse {

QuadPacker::Entries QuadPacker::entries_of(unsigned place) const {
  if (place >= rows_.rows) return pieces_[place - rows_.rows];
  return {.first = rows_.offsets[place], .end = rows_.offsets[place + 1]};
}

/// An empty row has a quad too, so that its zeros are written.
int64_t QuadPacker::quads_of(unsigned place) const {
  const Entries entries = entries_of(place);
  return std::max<int64_t>(ceil_div(entries.end - entries.first, 4), 1);
}

QuadPacker::QuadPacker(const MatrixView& rows, std::span<const std::int32_t> order, int blocks,
                       Places& places, Job& job)
    : rows_(rows) {
  constexpr int64_t piece = int64_t{4} * most_row_quads;
  order_.reserve(rows.rows + (rows.entries() / piece));
  int64_t quads = 0;
  int64_t longest = 0;
  const auto append = [&](unsigned place) {
    order_.push_back(place);
    quads += quads_of(place);
    longest = std::max(longest, quads_of(place));
  };
  for (unsigned i = 0; i < rows.rows; ++i) {
    if (i % 65'536 == 0) job.advance();
    const unsigned row = order.empty() ? i : order[i];
    const auto [first, end] = entries_of(row);
    if (end - first <= piece) append(row);
    for (int64_t at = first; end - first > piece && at < end; at += piece) {
      pieces_.push_back({.first = at, .end = std::min(at + piece, end)});
      append(places.next_piece_of(row));
    }
  }
  constexpr int64_t most_bin_quads = 640;
  int64_t count = round_up(std::max<int64_t>(ceil_div(quads, most_bin_quads), 1), blocks);
  // Over many waves of blocks, uneven bins even out.
  const int64_t choices = count <= int64_t{4} * blocks ? 64 : 1;
  while (count > 1 && count <= blocks && 4 * quads < 3 * longest * count) count /= 2;
  fill_bins(count, quads, choices, job);
}

/// Rows keep their order, but a bin is topped up from the best fitting of the next `choices`.
void QuadPacker::fill_bins(int64_t count, int64_t quads, int64_t choices, Job& job) {
  const int64_t usual = quads / std::max<int64_t>(std::ssize(order_), 1);
  const int64_t tolerance = 1 + (quads / count / 64);
  starts_.reserve(order_.size() + 1);
  starts_ = bins_ = {0};
  int64_t most_over = 0;
  int64_t most_under = 0;
  auto next = order_.begin();
  for (int64_t bin = 1; bin <= count; ++bin, job.advance()) {
    const int64_t edge = (quads / count * bin) + (quads % count * bin / count);
    for (; next != order_.end(); ++next) {
      const int64_t gap = edge - starts_.back();
      auto taken = next;
      if (const int64_t left = gap - quads_of(*next); starts_.back() > bins_.back() &&
                                                      gap > tolerance && left < usual &&
                                                      std::abs(left) > tolerance) {
        taken = std::ranges::min_element(
            next, next + std::min(choices, order_.end() - next), {},
            [&](unsigned place) { return std::abs(gap - quads_of(place)); });
      }
      if (quads_of(*taken) >= 2 * gap) break;
      std::rotate(next, taken, taken + 1);
      starts_.push_back(starts_.back() + quads_of(*next));
    }
    bins_.push_back(starts_.back());
    most_over = std::max(most_over, bins_.back() - edge);
    most_under = std::max(most_under, edge - bins_.back());
  }
  slack_ = most_over + most_under + 1;
}

template <class T>
void QuadPacker::write(Bundle<T>* to, int64_t first_bundle, int64_t count) const {
  const int64_t first = 4 * first_bundle;
  const int64_t end = std::min(first + (4 * count), quads());
  to[count - 1] = {};
  int64_t at = std::ranges::upper_bound(starts_, first) - starts_.begin() - 1;
  for (int64_t quad = first; quad < end; ++at) {
    const Entries entries = entries_of(order_[at]);
    const int64_t last = starts_[at + 1] - 1;
    for (int64_t entry = entries.first + (4 * (quad - starts_[at])); quad <= last && quad < end;
         ++quad, entry += 4) {
      Bundle<T>& bundle = to[(quad - first) / 4];
      std::int32_t* columns = bundle.columns[quad % 4];
      T* values = bundle.values[quad % 4];
      const T* stored = static_cast<const T*>(rows_.data) + entry;
      if (quad < last) {
        std::memcpy(columns, rows_.indices + entry, bytes_of<std::int32_t>(4));
        std::memcpy(values, stored, bytes_of<T>(4));
        bundle.marks[quad % 4] = static_cast<unsigned>(last - quad);
        continue;
      }
      for (int64_t i = 0; i < 4; ++i) {
        columns[i] = entry + i < entries.end ? rows_.indices[entry + i] : -1;
        values[i] = entry + i < entries.end ? stored[i] : 0;
      }
      bundle.marks[quad % 4] = most_row_quads + order_[at];
    }
  }
}

template void QuadPacker::write(Bundle<float>*, int64_t, int64_t) const;
template void QuadPacker::write(Bundle<double>*, int64_t, int64_t) const;

}  // namespace ilk::sparse
