// Packs rows into runs.
#include "sparse/panels.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "core/csr.hpp"

namespace ilk::sparse {
namespace {

/// This many wide rows of the dense operand about fill the L1 cache.
constexpr double least_band = 86;
/// A wider band would miss that cache as often as no band does.
constexpr double widest_band = 300;
/// Each band costs a row several entries, for loading and storing its sums and for its branches.
constexpr double entries_in_band = 14;

/// Returns `use` of `count` as a constant.
template <int Most = max_panel_height - 1, class Use>
auto with_count(int count, Use use) {
  if constexpr (Most > 0) {
    if (count < Most) return with_count<Most - 1>(count, use);
  }
  return use(std::integral_constant<int, Most>());
}

}  // namespace

void RunPacker::push(const Stretch& stretch) {
  for (int i = waiting_++; i > 0; --i) std::swap(members_[i], members_[i - 1]);
  auto& [own, left, places] = members_[0];
  own = stretch;
  if (places.empty()) places.resize(std::bit_ceil(std::min<size_t>(rows_.columns, 1 << 16)));
  if (std::ssize(left) <= stretch.count) left.resize(stretch.count + 1, -1);
  if (listed_.size() < left.size()) listed_.resize(left.size());
  const std::int32_t* columns = rows_.indices + stretch.first;
  for (size_t i = 0, count = stretch.count; i < count; ++i) {
    left[i] = columns[i];
    places[columns[i] & (places.size() - 1)] = static_cast<std::uint16_t>(i);
  }
}

// Whether a row has a column is a coin toss, so neither loop branches on it.
template <int Others, class T>
std::int32_t* RunPacker::pop_as(std::int32_t* lengths) {
  constexpr unsigned runs = 1 << Others;
  Member& oldest = members_[Others];
  const auto place_in = [mask = oldest.places.size() - 1](const Member& in, std::int32_t column) {
    return in.places[column & mask];
  };
  std::array<std::int32_t, runs> counts{};
  Listed* last = listed_.data();
  for (std::int32_t place = 0, count = oldest.stretch.count; place < count; ++place) {
    const std::int32_t column = oldest.left[place];
    unsigned run = 0;
    for (int i = 0; i < Others; ++i)
      run |= unsigned{members_[i].left[place_in(members_[i], column)] != column} << i;
    const int is_left = column >= 0;
    if constexpr (runs == 2) {  // keeps a chain's counts in registers
      *last = {place, run, counts[0] + (-static_cast<int>(run) & (counts[1] - counts[0]))};
      counts[0] += is_left & ~run;
      counts[1] += is_left & run;
    } else {
      *last = {place, run, counts[run]};
      counts[run] += is_left;
    }
    last += is_left;
  }

  std::array<std::int32_t*, runs> run_columns{};
  std::array<T*, runs> run_values{};
  std::array<int64_t, runs> widths{};
  for (unsigned run = 0; run < runs; ++run) {
    *lengths++ = counts[run];
    widths[run] = Others + 1 - std::popcount(run);
    run_columns[run] = std::exchange(columns_, columns_ + counts[run]);
    run_values[run] = static_cast<T*>(values_);
    values_ = run_values[run] + (counts[run] * widths[run]);
  }
  const T* values = static_cast<const T*>(rows_.data);
  for (const auto [place, run, slot] : std::span(listed_.data(), last)) {
    const std::int32_t column = std::exchange(oldest.left[place], -1);
    run_columns[run][slot] = column;
    T* to = run_values[run] + (slot * widths[run]);
    for (int i = 0; i < Others; ++i) {
      const int has = ~run >> i & 1;
      const int64_t its_place = place_in(members_[i], column);
      members_[i].left[its_place] |= -has;
      // A row without the column reads the matrix's first value, and the next row overwrites it.
      *to = values[(members_[i].stretch.first + its_place) & -has];
      to += has;
    }
    *to = values[oldest.stretch.first + place];
  }
  return lengths;
}

std::int32_t* RunPacker::pop(std::int32_t* lengths) {
  return with_count(--waiting_, [&](auto others) {
    return with_real(rows_.type,
                     [&]<class T>(T) { return pop_as<decltype(others)::value, T>(lengths); });
  });
}

int64_t count_bands(double columns, double density, double wider) {
  const double band = wider * std::max(least_band, entries_in_band / density);
  if (band > widest_band) return 1;
  return static_cast<int64_t>(std::max(std::ceil((columns / band) - 0.2), 1.0));
}

Stretch take_below(Stretch& rest, const std::int32_t* indices, int64_t column) {
  Stretch taken{.first = rest.first, .count = 0, .row = rest.row};
  while (taken.count < rest.count && indices[rest.first + taken.count] < column) ++taken.count;
  rest.first += taken.count;
  rest.count -= taken.count;
  return taken;
}

}  // namespace ilk::sparse
