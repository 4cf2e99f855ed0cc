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

/// Two rows of sums, and three more vectors, must fit the registers.
constexpr int panel_vectors = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM ? most_vectors : 6;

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

  [[nodiscard]] HWY_INLINE const T* operand_row(int64_t row) const {
    return settled(reinterpret_cast<const T*>(static_cast<const char*>(columns_.operand) +
                                              (row * columns_.operand_stride)));
  }

  /// Adds the operand's row, times the next values, to the rows of the pattern.
  template <unsigned Pattern>
  HWY_INLINE void add(const T* row, const T*& values) {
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

  /// Moves row 0 into row 1, and clears it.
  HWY_INLINE void slide() {
#pragma GCC unroll 8
    for (int v = 0; v < Vectors; ++v) {
      sums_[1][v] = sums_[0][v];
      sums_[0][v] = hn::Zero(Tag());
    }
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
        sums.template add<1>(sums.operand_row(static_cast<std::uint32_t>(both)), values);
        sums.template add<2>(sums.operand_row(static_cast<int64_t>(both >> 32)), values);
      } else {
        sums.template add<1>(sums.operand_row(rows.indices[at]), values);
      }
    }
    if (sets > 1 && at < end) {
      if (Far) sums.fetch(rows.indices[std::min(at + ahead, last)]);
      sums.template add<1>(sums.operand_row(rows.indices[at]), values);
    }
    sums.merge_rows();
    sums.store(0, row);
  }
}

/// Row 1 of the sums is a link's, and row 0 the next one's.
template <class Tag, int Vectors>
HWY_NOINLINE void multiply_chain(const Slab& slab, const Columns columns) {
  using T = hn::TFromD<Tag>;
  const std::int32_t* column = slab.columns.data();
  const auto* values = reinterpret_cast<const T*>(slab.values.data());
  Sums<Tag, 2, Vectors> sums(columns);
  // Loads run faster when their addresses have been in registers for a while.
  constexpr int ahead = std::min(Vectors - 1, Slab::lookahead);
  const T* rows[ahead + 1];
#pragma GCC unroll 8
  for (int i = 1; i <= ahead; ++i) rows[i] = sums.operand_row(*column++);
  const auto next_row = [&]() HWY_ATTR {
#pragma GCC unroll 8
    for (int i = 0; i < ahead; ++i) rows[i] = rows[i + 1];
    rows[ahead] = sums.operand_row(*column++);
    return rows[0];
  };
  for (const auto& [row, lengths] : slab.links) {
    sums.slide();
    for (const auto* end = column + lengths[0]; column < end;)
      sums.template add<3>(next_row(), values);
    for (const auto* end = column + lengths[1]; column < end;)
      sums.template add<2>(next_row(), values);
    if (row >= 0) sums.add_product(1, row);
    sums.store(1, row >= 0 ? row : ~row);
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
    // From memory, two passes over such short pieces lose to compressed rows that lie in order.
    if (!slab.links.empty() && !(columns.far && all.order.empty())) {
      Columns half = columns;
      half.count = Vectors / 2 * Lanes;
      multiply_chain<Tag, Vectors / 2>(slab, half);
      half.operand = static_cast<const T*>(half.operand) + half.count;
      half.product = static_cast<T*>(half.product) + half.count;
      half.count = columns.count - half.count;
      return multiply_chain<Tag, (Vectors + 1) / 2>(slab, half);
    }
  } else if constexpr (full && Vectors > 1) {
    if (!slab.links.empty()) return multiply_chain<Tag, Vectors>(slab, columns);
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
