// Packs rows into cells.
#include "sparse/panels.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "core/csr.hpp"

namespace ilk::sparse {
namespace {

/// Returns `use` of `height` as a constant.
template <int Most = max_panel_height, class Use>
int64_t with_height(size_t height, Use use) {
  if constexpr (Most > 1) {
    if (height < Most) return with_height<Most - 1>(height, use);
  }
  return use(std::integral_constant<int, Most>());
}

}  // namespace

// Which row comes next is a coin toss, so neither loop branches on it.
template <int Height, class T>
int64_t CellPacker::pack_as(const Stretch* members, std::int32_t* lengths, std::int32_t* columns,
                            T* values) {
  constexpr int patterns = 1 << Height;
  static constexpr std::int32_t beyond = INT32_MAX;
  std::array<const std::int32_t*, Height> at{};
  std::array<const std::int32_t*, Height> end{};
  size_t entries = 0;
  for (int i = 0; i < Height; ++i) {
    at[i] = rows_.indices + members[i].first;
    end[i] = at[i] + members[i].count;
    entries += members[i].count;
  }
  if (merged_.size() < entries) merged_.resize(entries);
  std::array<std::int32_t, patterns> counts{};
  Merged* last = merged_.data();
  for (;; ++last) {
    std::array<std::int32_t, Height> heads{};
    std::int32_t column = beyond;
    for (int i = 0; i < Height; ++i) {
      const std::int32_t* const places[] = {&beyond, at[i]};
      heads[i] = *places[at[i] < end[i] ? 1 : 0];
      column = std::min(column, heads[i]);
    }
    if (column == beyond) break;
    unsigned pattern = 0;
    for (int i = 0; i < Height; ++i) {
      const auto has = static_cast<unsigned>(heads[i] == column);
      pattern |= has << i;
      at[i] += has;
    }
    *last = {column, pattern};
    ++counts[pattern];
  }

  std::array<std::int32_t*, patterns> next_column{};
  std::array<T*, patterns> next_value{};
  for (unsigned pattern = 1; pattern < patterns; ++pattern) {
    lengths[pattern - 1] = counts[pattern];
    next_column[pattern] = std::exchange(columns, columns + counts[pattern]);
    next_value[pattern] = values;
    for (int i = 0; i < Height; ++i) values += ((pattern >> i) & 1) * counts[pattern];
  }
  std::array<const T*, Height> from{};
  for (int i = 0; i < Height; ++i) from[i] = static_cast<const T*>(rows_.data) + members[i].first;
  T spare = 0;
  for (const auto [column, pattern] : std::span(merged_.data(), last)) {
    *next_column[pattern]++ = column;
    T* place = next_value[pattern];
    for (int i = 0; i < Height; ++i) {
      const unsigned has = (pattern >> i) & 1;
      T* const to[] = {&spare, place};
      const T* const source[] = {&spare, from[i]};
      *to[has] = *source[has];
      place += has;
      from[i] += has;
    }
    next_value[pattern] = place;
  }
  return last - merged_.data();
}

int64_t CellPacker::pack(std::span<const Stretch> members, std::int32_t* lengths,
                         std::int32_t* columns, void* values) {
  return with_height(members.size(), [&](auto height) {
    return with_real(rows_.type, [&]<class T>(T) {
      return pack_as<decltype(height)::value>(members.data(), lengths, columns,
                                              static_cast<T*>(values));
    });
  });
}

Stretch take_below(Stretch& rest, const std::int32_t* indices, int64_t column) {
  Stretch taken{.first = rest.first, .count = 0, .row = rest.row};
  while (taken.count < rest.count && indices[rest.first + taken.count] < column) ++taken.count;
  rest.first += taken.count;
  rest.count -= taken.count;
  return taken;
}

}  // namespace ilk::sparse
