// Cuts a matrix into stripes of equal numbers of entries, and deals each one's entries to phases.
#include "sparse/stripes.hpp"

#include <algorithm>
#include <bit>
#include <memory>
#include <numeric>
#include <utility>

namespace ilk::sparse {
namespace {

/// With this many sums or more, few entries meet another of their sum in a phase.
constexpr int spread = 8 * stripe_threads;
constexpr int sector_bytes = 32;

/// The entries of a stripe, such that the stripes fill whole waves of blocks.
int64_t stripe_entries(const MatrixView& rows, int blocks, int most_sums) {
  const int64_t stripes = std::max({ceil_div(rows.rows * 9 / 8, std::max(most_sums - spread, 1)),
                                    rows.entries() >> 21, int64_t{1}});
  return std::max<int64_t>(ceil_div(rows.entries(), round_up(stripes, blocks)), 1);
}

template <class T>
struct Entry {
  std::int32_t column;
  std::int32_t sum;
  T value;
};

/// Deals entries to phases in their order, but makes those wait whose sum is taken. They are sorted
/// by their columns, apart from the lowest `loose_bits`.
template <class T>
bool deal(std::span<const Entry<T>> entries, int loose_bits, int sums, int64_t sum_entries,
          std::vector<Phases<T>>& all) {
  const int64_t most_phases = 8 + sum_entries + (std::ssize(entries) / stripe_threads * 3 / 2);
  all.reserve((most_phases / 4) + 1);
  std::vector<int> last_phase(sums, -1);
  std::vector<Entry<T>> waiting;
  std::vector<Entry<T>> waited;
  size_t next = 0;
  for (int phase = 0; next < entries.size() || !waiting.empty() || phase % 4 != 0; ++phase) {
    if (phase > most_phases) return false;
    Phases<T>& phases = phase % 4 == 0 ? all.emplace_back() : all.back();
    std::swap(waiting, waited);
    waiting.clear();
    const Entry<T>& lowest =
        waited.empty() ? entries[std::min(next, entries.size() - 1)] : waited[0];
    const int first_column = phases.first_columns[phase % 4] = lowest.column >> loose_bits
                                                                                    << loose_bits;
    int thread = 0;
    const auto put = [&](const Entry<T>& entry) {
      phases.words[thread][phase % 4] =
          (static_cast<unsigned>(entry.sum) << 16) | (entry.column - first_column);
      phases.values[thread++][phase % 4] = entry.value;
    };
    const auto has_room_for = [&](const Entry<T>& entry) {
      return thread < stripe_threads && entry.column - first_column <= UINT16_MAX;
    };
    const auto offer = [&](const Entry<T>& entry) {
      if (!has_room_for(entry) || last_phase[entry.sum] == phase) return waiting.push_back(entry);
      last_phase[entry.sum] = phase;
      put(entry);
    };
    std::ranges::for_each(waited, offer);
    while (next < entries.size() && has_room_for(entries[next])) offer(entries[next++]);
    while (thread < stripe_threads) put({.column = first_column, .sum = sums - 1, .value = 0});
  }
  return true;
}

}  // namespace

bool StripePacker::suits(const MatrixView& rows, int blocks, int most_sums) {
  constexpr int64_t cached_entries = 4096;  // over which the first cache keeps sectors for segments
  const int64_t entries = stripe_entries(rows, blocks, most_sums);
  const int shift = std::countr_zero(sector_bytes / size_of(rows.type));
  const int64_t sectors = (rows.columns >> shift) + 1;
  if (entries < 12 * cached_entries || sectors < 2 * cached_entries || sectors > 16 * entries)
    return false;
  constexpr int samples = 3;
  int64_t for_stripes = 0;
  int64_t for_segments = 0;
  for (int sample = 0; sample < samples; ++sample) {
    const int64_t first = rows.offsets[0] + ((rows.entries() - entries) * ((2 * sample) + 1) /
                                             (2 * int64_t{samples}));
    std::vector<std::uint16_t> last_read(sectors);
    for (int64_t i = 0; i < entries; ++i) {
      const auto now = static_cast<std::uint16_t>(1 + (i / cached_entries));
      const int before = std::exchange(last_read[rows.indices[first + i] >> shift], now);
      for_stripes += before == 0 ? 1 : 0;
      for_segments += before != now ? 1 : 0;
    }
  }
  // Stripes are larger, and take longer to pack.
  return for_stripes + (samples * entries / 4) < for_segments;
}

StripePacker::StripePacker(const MatrixView& rows, int blocks, int most_sums, Places& places)
    : rows_(rows),
      entries_(stripe_entries(rows, blocks, most_sums)),
      sum_entries_(std::max<int64_t>(ceil_div(entries_, spread), 4)) {
  int64_t at = rows.offsets[0];
  for (int64_t row = 0; row < rows.rows;) {
    Stripe stripe{};
    stripe.first_entry = at;
    stripe.first_row = static_cast<int>(row);
    stripe.sums = 1;
    for (const int64_t limit = at + entries_; row < rows.rows;) {
      const int64_t end = std::min(rows.offsets[row + 1], limit);
      const int64_t sums = stripe.sums + 1 + extra_sums(end - at);
      if (sums > most_sums || (at == limit && rows.offsets[row + 1] > at)) break;
      const bool whole = at == rows.offsets[row] && end == rows.offsets[row + 1];
      stripe.last_place = whole ? static_cast<unsigned>(row) : places.next_piece_of(row);
      if (stripe.rows++ == 0) stripe.first_place = stripe.last_place;
      stripe.sums = static_cast<int>(sums);
      at = end;
      if (at == rows.offsets[row + 1]) ++row;
    }
    stripe.end_entry = at;
    stripes_.push_back(stripe);
  }
}

template <class T>
std::optional<PackedStripe<T>> StripePacker::pack(const Stripe& stripe) const {
  // A counting sort by cache lines of the vector, or by runs of them where those far outnumber
  // entries.
  const int64_t count = stripe.end_entry - stripe.first_entry;
  const int loose_bits = std::clamp(
      static_cast<int>(std::bit_width<std::uint64_t>(rows_.columns / (count + 1))), 5, 15);
  std::vector<int> starts((rows_.columns >> loose_bits) + 2);
  for (int64_t at = stripe.first_entry; at < stripe.end_entry; ++at)
    ++starts[(rows_.indices[at] >> loose_bits) + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());

  PackedStripe<T> packed;
  const auto entries = std::make_unique_for_overwrite<Entry<T>[]>(count);
  for (int row = 0, next_sum = stripe.rows; row < stripe.rows; ++row) {
    const int64_t first = std::max(rows_.offsets[stripe.first_row + row], stripe.first_entry);
    const int64_t end = std::min(rows_.offsets[stripe.first_row + row + 1], stripe.end_entry);
    const auto extra = static_cast<int>(extra_sums(end - first));
    const int first_sum = extra > 0 ? next_sum : row;
    if (extra > 0) {
      packed.split_rows.push_back({.row = static_cast<std::uint16_t>(row),
                                   .first_sum = static_cast<std::uint16_t>(first_sum),
                                   .sums = static_cast<std::uint16_t>(extra)});
    }
    next_sum += extra;
    int turn = 0;
    for (int64_t at = first; at < end; ++at, turn = turn + 1 < extra ? turn + 1 : 0) {
      const std::int32_t column = rows_.indices[at];
      entries[starts[column >> loose_bits]++] = {column, first_sum + turn,
                                                 static_cast<const T*>(rows_.data)[at]};
    }
  }
  if (!deal<T>({entries.get(), static_cast<size_t>(count)}, loose_bits, stripe.sums, sum_entries_,
               packed.phases))
    return {};
  return packed;
}

template std::optional<PackedStripe<float>> StripePacker::pack(const Stripe&) const;
template std::optional<PackedStripe<double>> StripePacker::pack(const Stripe&) const;

}  // namespace ilk::sparse
