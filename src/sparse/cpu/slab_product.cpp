// Keeps a panel's sums in registers, and adds rows of the operand to them. Where the columns end
// within a vector, the last vector overlaps the one before, so nothing needs a mask.
#include "sparse/cpu/slab_product.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "sparse/cpu/slab_product.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ilk::sparse::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// Three rows of sums, and four more vectors, fill the registers.
constexpr int panel_vectors = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM ? most_vectors : 4;

/// Keeps the compiler from folding the pointer's parts into every load: indexed loads are slower.
template <class T>
HWY_INLINE T* settled(T* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

template <class Tag, int Height, int Vectors>
class Sums {
  using T = hn::TFromD<Tag>;
  using Vector = hn::Vec<Tag>;
  static constexpr int lanes = hn::MaxLanes(Tag());

 public:
  HWY_INLINE explicit Sums(const Columns& columns)
      : columns_(columns), last_(columns.count - lanes) {
#pragma GCC unroll 24
    for (int i = 0; i < Height * Vectors; ++i) sums_[i / Vectors][i % Vectors] = hn::Zero(Tag());
  }

  /// Adds the operand's row, times the next values, to the rows of the pattern.
  template <unsigned Pattern>
  HWY_INLINE void add(int64_t column, const T*& values) {
    const T* row = settled(operand_row(column));
    Vector factors[Height];
#pragma GCC unroll 3
    for (int i = 0; i < Height; ++i)
      factors[i] = hn::Set(Tag(), (Pattern >> i & 1) != 0 ? *values++ : 0);
#pragma GCC unroll 8
    for (int v = 0; v < Vectors; ++v) {
      auto operand = hn::LoadU(Tag(), row + place(v));
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
      // Otherwise each product would load it again.
      if constexpr (std::popcount(Pattern) > 1) asm("" : "+v"(operand.raw));
#endif
#pragma GCC unroll 3
      for (int i = 0; i < Height; ++i) {
        if ((Pattern >> i & 1) != 0) sums_[i][v] = hn::MulAdd(factors[i], operand, sums_[i][v]);
      }
    }
  }

  template <unsigned Pattern = 1>
  HWY_INLINE void add_runs(const std::int32_t* lengths, const std::int32_t*& columns,
                           const T*& values) {
    for (const std::int32_t* end = columns + lengths[Pattern - 1]; columns < end; ++columns)
      add<Pattern>(*columns, values);
    if constexpr (Pattern + 1 < 1 << Height) add_runs<Pattern + 1>(lengths, columns, values);
  }

  HWY_INLINE void fetch(int64_t column) const {
    const auto* row = reinterpret_cast<const char*>(operand_row(column));
#pragma GCC unroll 8
    for (size_t at = 0; at < Vectors * sizeof(Vector); at += 64) __builtin_prefetch(row + at);
  }

  HWY_INLINE void add_product(int i, int64_t row) {
    const T* from = settled(product_row(row));
#pragma GCC unroll 8
    for (int v = 0; v < Vectors; ++v)
      sums_[i][v] = hn::Add(sums_[i][v], hn::LoadU(Tag(), from + place(v)));
  }

  HWY_INLINE void merge_rows() {
#pragma GCC unroll 24
    for (int i = Vectors; i < Height * Vectors; ++i)
      sums_[0][i % Vectors] = hn::Add(sums_[0][i % Vectors], sums_[i / Vectors][i % Vectors]);
  }

  HWY_INLINE void store(int i, int64_t row) const {
    T* to = settled(product_row(row));
#pragma GCC unroll 8
    for (int v = 0; v < Vectors; ++v) hn::StoreU(sums_[i][v], Tag(), to + place(v));
  }

 private:
  [[nodiscard]] HWY_INLINE int64_t place(int v) const {
    return v + 1 < Vectors || v == 0 ? v * lanes : last_;
  }
  [[nodiscard]] HWY_INLINE const T* operand_row(int64_t row) const {
    return reinterpret_cast<const T*>(static_cast<const char*>(columns_.operand) +
                                      (row * columns_.operand_stride));
  }
  [[nodiscard]] HWY_INLINE T* product_row(int64_t row) const {
    return reinterpret_cast<T*>(static_cast<char*>(columns_.product) +
                                (row * columns_.product_stride));
  }

  Columns columns_;
  int64_t last_;
  Vector sums_[Height][Vectors];
};

template <class Tag, int Vectors, bool Far>
HWY_NOINLINE void multiply_rows(const Slabs& all, const Slab& slab, const Columns columns) {
  // Few vectors would wait for each other's sums, so entries take turns at two sets of them.
  constexpr int sets = Vectors <= 4 ? 2 : 1;
  constexpr int ahead = 48 / (Vectors + 1);
  const MatrixView rows = all.rows;
  const int64_t last = rows.offsets[rows.rows] - 1;
  for (int64_t place = slab.first, stop = slab.end; place < stop; ++place) {
    const int64_t row = all.row_at(place);
    Sums<Tag, sets, Vectors> sums(columns);
    int64_t at = rows.offsets[row];
    const int64_t end = rows.offsets[row + 1];
    const auto* values = static_cast<const hn::TFromD<Tag>*>(rows.data) + at;
    for (; at + sets <= end; at += sets) {
      for (int set = 0; Far && set < sets; ++set)
        sums.fetch(rows.indices[std::min(at + ahead + set, last)]);
      if constexpr (sets > 1) {
        std::uint64_t both;
        std::memcpy(&both, rows.indices + at, sizeof both);
        sums.template add<1>(static_cast<std::uint32_t>(both), values);
        sums.template add<2>(static_cast<int64_t>(both >> 32), values);
      } else {
        sums.template add<1>(rows.indices[at], values);
      }
    }
    if (sets > 1 && at < end) {
      if (Far) sums.fetch(rows.indices[std::min(at + ahead, last)]);
      sums.template add<1>(rows.indices[at], values);
    }
    sums.merge_rows();
    sums.store(0, row);
  }
}

template <class T>
struct Cursor {
  const std::int32_t* head;
  const std::int32_t* columns;
  const T* values;
};

template <class Tag, int Height, int Vectors>
HWY_NOINLINE Cursor<hn::TFromD<Tag>> multiply_cells(int cells, Cursor<hn::TFromD<Tag>> at,
                                                    const Columns columns) {
  auto [head, indices, values] = at;
  for (; cells > 0; --cells, head += Height + (1 << Height) - 1) {
    Sums<Tag, Height, Vectors> sums(columns);
    sums.add_runs(head + Height, indices, values);
#pragma GCC unroll 3
    for (int i = 0; i < Height; ++i) {
      const std::int32_t row = head[i];
      if (row >= 0) sums.add_product(i, row);
      sums.store(i, row >= 0 ? row : ~row);
    }
  }
  return {head, indices, values};
}

template <class Tag, int Vectors>
void multiply_tiles(const Slab& slab, const Columns& columns) {
  using T = hn::TFromD<Tag>;
  Cursor<T> at{slab.heads.data(), slab.columns.data(),
               reinterpret_cast<const T*>(slab.values.data())};
  for (const auto [height, cells] : slab.tiles) {
    const auto kernel = height == 3   ? &multiply_cells<Tag, 3, Vectors>
                        : height == 2 ? &multiply_cells<Tag, 2, Vectors>
                                      : &multiply_cells<Tag, 1, Vectors>;
    at = kernel(cells, at, columns);
  }
}

/// Finds the kernel for this many columns among those of up to `Vectors` vectors of `Lanes`.
template <class T, int Lanes, int Vectors>
void multiply_as(const Slabs& all, const Slab& slab, const Columns& columns) {
  using Tag = hn::CappedTag<T, Lanes>;
  constexpr bool full = Lanes == hn::MaxLanes(hn::ScalableTag<T>());
  if constexpr (Vectors > 1) {
    if (columns.count <= (Vectors - 1) * Lanes)
      return multiply_as<T, Lanes, Vectors - 1>(all, slab, columns);
  } else if constexpr (Lanes > 2) {
    if (columns.count < Lanes) return multiply_as<T, Lanes / 2, 2>(all, slab, columns);
  }
  if constexpr (full && Vectors > panel_vectors) {
    if (!slab.tiles.empty()) {
      Columns half = columns;
      half.count = Vectors / 2 * Lanes;
      multiply_tiles<Tag, Vectors / 2>(slab, half);
      half.operand = static_cast<const T*>(half.operand) + half.count;
      half.product = static_cast<T*>(half.product) + half.count;
      half.count = columns.count - half.count;
      return multiply_tiles<Tag, (Vectors + 1) / 2>(slab, half);
    }
  } else if constexpr (full && Vectors > 1) {
    if (!slab.tiles.empty()) return multiply_tiles<Tag, Vectors>(slab, columns);
  }
  (columns.far ? multiply_rows<Tag, Vectors, true> : multiply_rows<Tag, Vectors, false>)(all, slab,
                                                                                         columns);
}

void multiply_slab(const Slabs& all, const Slab& slab, const Columns& columns) {
  if (all.rows.type == ElementType::float64) {
    multiply_as<double, hn::MaxLanes(hn::ScalableTag<double>()), most_vectors>(all, slab, columns);
  } else {
    multiply_as<float, hn::MaxLanes(hn::ScalableTag<float>()), most_vectors>(all, slab, columns);
  }
}

int64_t lanes_of(ElementType type) {
  return type == ElementType::float64 ? hn::MaxLanes(hn::ScalableTag<double>())
                                      : hn::MaxLanes(hn::ScalableTag<float>());
}

}  // namespace
}  // namespace ilk::sparse::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ilk::sparse {

HWY_EXPORT(multiply_slab);
HWY_EXPORT(lanes_of);

int64_t lanes_of(ElementType type) { return HWY_DYNAMIC_DISPATCH(lanes_of)(type); }

void multiply_slab(const Slabs& all, const Slab& slab, const Columns& columns) {
  HWY_DYNAMIC_DISPATCH(multiply_slab)(all, slab, columns);
}

}  // namespace ilk::sparse
#endif
