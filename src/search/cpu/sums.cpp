// Exact sums, of one row with a few others at a time. The 32 lanes are spread over as many vectors
// as it takes.
#include "search/cpu/sums.hpp"

#include <algorithm>

#include "core/csr.hpp"
#include "search/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "search/cpu/sums.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ilk::knn::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Doubles = hn::ScalableTag<double>;
using Vector = hn::Vec<Doubles>;
constexpr int lanes = hn::MaxLanes(Doubles());
constexpr int vectors = sum_lanes / lanes;

HWY_INLINE Vector load(const double* values) { return hn::LoadU(Doubles(), values); }
HWY_INLINE Vector load(const float* values) {
  return hn::PromoteTo(Doubles(), hn::LoadU(hn::Rebind<float, Doubles>(), values));
}

// The reference rounds each product. Only that of two float32 values is sure to be exact, so that
// fusing it changes nothing.
template <Term Kind, class T>
HWY_INLINE Vector add_term(Vector sum, Vector left, const T* values) {
  const Vector row = load(values);
  if constexpr (Kind == Term::square) {
    return sizeof(T) == 4 ? hn::MulAdd(row, row, sum) : hn::Add(sum, hn::Mul(row, row));
  } else if constexpr (Kind == Term::short_product) {
    return hn::MulAdd(left, row, sum);
  } else if constexpr (Kind == Term::product) {
    return hn::Add(sum, hn::Mul(left, row));
  } else {
    const Vector difference = hn::Sub(left, row);
    return hn::Add(sum, hn::Mul(difference, difference));
  }
}

template <class Tag>
HWY_INLINE double fold_lanes(Tag tag, hn::Vec<Tag> sums) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (hn::MaxLanes(Tag()) > 1) {
    const hn::Half<Tag> half;
    return fold_lanes(half, hn::Add(hn::LowerHalf(half, sums), hn::UpperHalf(half, sums)));
  }
#endif
  static_cast<void>(tag);
  return hn::GetLane(sums);
}

/// Sums `Rows` rows, and fetches `later` at an even pace meanwhile.
template <Term Kind, class T, int Rows>
HWY_INLINE void sum_tile(const double* left, const void* const* starts, int64_t dimensions,
                         double* totals, std::span<const char> later) {
  constexpr int line_values = 64 / sizeof(T);
  const char* ahead = later.data();
  const auto step = static_cast<int64_t>(static_cast<float>(later.size() * line_values) /
                                         static_cast<float>(dimensions));
  const auto left_at = [&](int64_t at) HWY_ATTR {
    return Kind == Term::square ? hn::Zero(Doubles()) : load(left + at);
  };
  const T* rows[Rows];
  Vector sums[Rows][vectors];
#pragma GCC unroll 4
  for (int r = 0; r < Rows; ++r) {
    rows[r] = static_cast<const T*>(starts[r]);
#pragma GCC unroll 32
    for (int v = 0; v < vectors; ++v) sums[r][v] = hn::Zero(Doubles());
  }
  int64_t column = 0;
  for (; column + sum_lanes <= dimensions; column += sum_lanes) {
#pragma GCC unroll 4
    for (int at = 0; at < sum_lanes; at += line_values, ahead += step)
      __builtin_prefetch(ahead, 0, Rows > 1 ? 1 : 3);
#pragma GCC unroll 32
    for (int v = 0; v < vectors; ++v) {
      const int64_t at = column + (v * lanes);
      const Vector values = left_at(at);
#pragma GCC unroll 4
      for (int r = 0; r < Rows; ++r) sums[r][v] = add_term<Kind>(sums[r][v], values, rows[r] + at);
    }
  }
  __builtin_prefetch(ahead);
  __builtin_prefetch(later.data() + later.size() - 1);
#pragma GCC unroll 4
  for (int r = 0; r < Rows; ++r) {
    if (column < dimensions) {
      const int64_t whole = dimensions - (dimensions % lanes);
      T rest[lanes] = {};
#pragma GCC unroll 8
      for (int i = 0; i < lanes - 1; ++i) rest[i] = whole + i < dimensions ? rows[r][whole + i] : 0;
#pragma GCC unroll 32
      for (int v = 0; v < vectors; ++v) {
        const int64_t at = column + (v * lanes);
        if (at < dimensions)
          sums[r][v] = add_term<Kind>(sums[r][v], left_at(at), at < whole ? rows[r] + at : rest);
      }
    }
#pragma GCC unroll 32
    for (int v = vectors - 1; v > 0; --v) {
      // Going down, v meets the halves in the order of the reference's tree.
      const int half = 1 << (31 - __builtin_clz(v));
      sums[r][v - half] = hn::Add(sums[r][v - half], sums[r][v]);
    }
    totals[r] = fold_lanes(Doubles(), sums[r][0]);
  }
}

/// Keeps about 2 KB on its way from memory.
size_t rows_ahead(size_t bytes) { return std::clamp<size_t>(2048 / bytes, 1, 8); }

void fetch(const void* row, size_t bytes) {
  for (size_t at = 0; at < std::min<size_t>(bytes, 4096); at += 64) {
    __builtin_prefetch(static_cast<const char*>(row) + at);
  }
}

/// Rows in the cache go four at a time where there are 32 registers, and share the loads of `left`.
template <Term Kind, class T>
void sum_cached(const double* left, std::span<const void* const> rows, int64_t dimensions,
                double* sums, std::span<const char> next) {
  const size_t share = next.size() / std::max<size_t>(rows.size(), 1);
  size_t done = 0;
  const auto sum = [&]<int Rows>() HWY_ATTR {
    for (; done + Rows <= rows.size(); done += Rows) {
      sum_tile<Kind, T, Rows>(left, &rows[done], dimensions, sums + done,
                              next.subspan(done * share, Rows * share));
    }
  };
  if constexpr (vectors <= 4) {
    sum.template operator()<4>();
    sum.template operator()<2>();
  }
  sum.template operator()<1>();
}

template <Term Kind, class T>
void sum_rows(const double* left, std::span<const void* const> rows, int64_t dimensions,
              double* sums, std::span<const char> next) {
  if (!next.empty()) return sum_cached<Kind, T>(left, rows, dimensions, sums, next);
  const size_t ahead = rows_ahead(bytes_of<T>(dimensions));
  for (size_t i = 1; i < std::min(ahead, rows.size()); ++i) fetch(rows[i], bytes_of<T>(dimensions));
  for (size_t i = 0; i < rows.size(); ++i) {
    const auto* later = static_cast<const char*>(rows[i + ahead < rows.size() ? i + ahead : i]);
    sum_tile<Kind, T, 1>(left, &rows[i], dimensions, sums + i, {later, bytes_of<T>(dimensions)});
  }
}

template <class T>
auto summer_for(Term term) {
  if (term == Term::short_product) return &sum_rows<Term::short_product, T>;
  if (term == Term::product) return &sum_rows<Term::product, T>;
  return term == Term::difference ? &sum_rows<Term::difference, T> : &sum_rows<Term::square, T>;
}

void exact_sums(Term term, const double* left, const MatrixView& layout,
                std::span<const void* const> rows, double* sums, std::span<const char> next) {
  const ElementType read = real_type(layout.type);
  const auto sum =
      read == ElementType::float64 ? summer_for<double>(term) : summer_for<float>(term);
  if (layout.type == read && layout.column_stride == 1) {
    sum(left, rows, layout.columns, sums, next);
    return;
  }
  thread_local std::vector<double> scratch;
  scratch.resize(std::max<size_t>(scratch.size(), layout.columns));
  const void* converted = scratch.data();
  const size_t bytes = layout.column_stride == 1 ? row_bytes(layout) : 1;
  const size_t ahead = rows_ahead(bytes);
  for (size_t i = 0, fetched = 1; i < rows.size(); ++i) {
    for (; fetched < std::min(i + ahead + 1, rows.size()); ++fetched) fetch(rows[fetched], bytes);
    convert(scratch.data(), read, rows[i], layout.type, layout.columns, layout.column_stride);
    sum(left, {&converted, 1}, layout.columns, sums + i, {});
  }
}

}  // namespace
}  // namespace ilk::knn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ilk::knn {

HWY_EXPORT(exact_sums);

void exact_sums(Term term, const double* left, const MatrixView& layout,
                std::span<const void* const> rows, double* sums, std::span<const char> next) {
  HWY_DYNAMIC_DISPATCH(exact_sums)(term, left, layout, rows, sums, next);
}

void checked_norms(const MatrixView& layout, std::span<const void* const> rows, double* norms) {
  exact_sums(Term::square, nullptr, layout, rows, norms);
  for (double& norm : std::span(norms, rows.size())) {
    if (!is_scorable(norm)) throw Unscorable();
    norm = std::sqrt(norm);
  }
}

void exact_keys(Metric metric, const double* query, double query_norm, const MatrixView& layout,
                std::span<const void* const> rows, double* keys) {
  exact_sums(term_of(metric), query, layout, rows, keys);
  // Rows of other types are scorable wherever their sums are finite.
  double norms[key_run];
  const bool normed = metric == Metric::cosine || layout.type == ElementType::float64;
  if (normed) checked_norms(layout, rows, norms);
  for (size_t i = 0; i < rows.size(); ++i) {
    if (!std::isfinite(keys[i])) throw Unscorable();
    keys[i] = key_of(metric, keys[i], query_norm, normed ? norms[i] : 0);
  }
}

void widen(const MatrixView& layout, const void* row, double* left) {
  convert(left, ElementType::float64, row, layout.type, layout.columns, layout.column_stride);
  std::fill(left + layout.columns, left + round_up(layout.columns, sum_lanes), 0);
}

}  // namespace ilk::knn
#endif
