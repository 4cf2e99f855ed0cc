// A sparse matrix times a vector, a slice at a time.
#include <algorithm>
#include <cstring>

#include "sparse/cpu/slices.hpp"
#include "sparse/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "sparse/cpu/vector_product.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "sparse/cpu/widen-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ilk::sparse::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// The compiler's own vectors fill a register from single loads, which beats a gather instruction.
template <class T>
struct QuadOf {
  using Type [[gnu::vector_size(quad_lanes * sizeof(T))]] = T;
};

/// Adds four values, times the operand's elements at those places, to `sums`.
template <class T, class Quad, class Place>
HWY_INLINE void add_quad(Quad& sums, const T* values, const T* operand, const Place* places) {
  // Several places a load, as loads are what the processor runs out of.
  constexpr int in_word = sizeof(std::uint64_t) / sizeof(Place);
  std::uint64_t words[quad_lanes / in_word];
  Quad factors;
  std::memcpy(words, places, sizeof words);
  std::memcpy(&factors, values, sizeof factors);
  const auto at = [&](int lane) {
    return operand[static_cast<std::make_unsigned_t<Place>>(words[lane / in_word] >>
                                                            (lane % in_word * 8 * sizeof(Place)))];
  };
  sums += factors * Quad{at(0), at(1), at(2), at(3)};
}

template <class T>
HWY_NOINLINE void multiply_rows(const MatrixView& rows, const T* operand, T* product) {
  const auto* values = static_cast<const T*>(rows.data);
  for (int64_t row = 0; row < rows.rows; ++row) {
    typename QuadOf<T>::Type sums{};
    int64_t at = rows.offsets[row];
    const int64_t end = rows.offsets[row + 1];
    for (; at + quad_lanes <= end; at += quad_lanes)
      add_quad(sums, values + at, operand, rows.indices + at);
    T sum = (sums[0] + sums[2]) + (sums[1] + sums[3]);
    for (int i = 0; i < quad_lanes - 1; ++i) {
      if (at + i == end) break;
      sum += values[at + i] * operand[rows.indices[at + i]];
    }
    product[row] = sum;
  }
}

template <bool AlongRow, class T>
HWY_NOINLINE void add_quads(Slice::Quads quads, const std::uint16_t* places, const T* values,
                            const T* operand, T* sums) {
  for (int left = quads.count; left > 0; --left) {
    std::uint64_t rows;
    std::memcpy(&rows, places, sizeof rows);
    // The processor's own prefetching is thrown off by the scattered loads.
    __builtin_prefetch(places + 512);
    __builtin_prefetch(values + 384);
    places += quad_lanes;
    typename QuadOf<T>::Type quad{};
    for (int step = 0; step < quads.steps; ++step, places += quad_lanes, values += quad_lanes)
      add_quad(quad, values, operand, places);
    if constexpr (AlongRow) {
      sums[rows & 0xffff] += (quad[0] + quad[2]) + (quad[1] + quad[3]);
    } else {
      for (int lane = 0; lane < quad_lanes; ++lane)
        sums[rows >> (16 * lane) & 0xffff] += quad[lane];
    }
  }
}

template <class T>
HWY_NOINLINE void set_panels(const Slice& slice, const T* operand, T* sums) {
  constexpr hn::ScalableTag<T> tag;
  constexpr int lanes = hn::MaxLanes(tag);
  if constexpr (lanes >= 8) {
    const hn::RebindToSigned<hn::ScalableTag<T>> index_tag;
    const std::int32_t* window = slice.windows;
    const std::int8_t* picks = slice.picks;
    const auto* values = static_cast<const T*>(slice.panel_values);
    const auto step = [&](auto sum) HWY_ATTR {
      const auto wide =
          widened<T>(hn::PromoteTo(hn::CappedTag<std::int32_t, lanes>(),
                                   hn::LoadU(hn::CappedTag<std::int8_t, lanes>(), picks)));
      // An idle lane takes a zero, not whatever lies in the window: that might be infinite.
      const auto busy = hn::Gt(wide, hn::Set(index_tag, -1));
      const auto picked = hn::TableLookupLanes(
          hn::LoadU(tag, operand + *window),
          hn::IndicesFromVec(tag, hn::And(wide, hn::Set(index_tag, lanes - 1))));
      sum = hn::MulAdd(hn::Load(tag, values), hn::IfThenElseZero(hn::RebindMask(tag, busy), picked),
                       sum);
      ++window;
      picks += lanes;
      values += lanes;
      return sum;
    };
    for (const auto [first_row, steps] : slice.panels) {
      auto even = hn::Zero(tag);
      auto odd = hn::Zero(tag);
      for (int i = 1; i < steps; i += 2) {
        even = step(even);
        odd = step(odd);
      }
      if (steps % 2 != 0) even = step(even);
      hn::StoreU(hn::Add(even, odd), tag, sums + first_row);
    }
  }
}

template <class T>
void multiply_as(const MatrixView& rows, const Slice& slice, const T* operand, T* product) {
  if (!slice.packed)
    return multiply_rows(rows.slice(slice.first, slice.rows), operand, product + slice.first);
  // With room for the lanes that have no row.
  thread_local std::vector<T> kept;
  if (std::ssize(kept) < slice.rows + most_lanes) kept.resize(slice.rows + most_lanes);
  T* sums = kept.data();
  std::memset(sums, 0, bytes_of<T>(slice.rows + 1));
  T padded[most_lanes] = {};
  if (rows.columns < most_lanes)
    operand = std::copy_n(operand, rows.columns, padded) - rows.columns;
  set_panels(slice, operand, sums);
  const std::uint16_t* places = slice.places;
  const auto* values = static_cast<const T*>(slice.quad_values);
  for (const Slice::Quads& quads : slice.quads) {
    const auto add = quads.along_row ? &add_quads<true, T> : &add_quads<false, T>;
    add(quads, places, values, operand + quads.first_column, sums);
    places += int64_t{quads.count} * quad_lanes * (quads.steps + 1);
    values += int64_t{quads.count} * quad_lanes * quads.steps;
  }
  std::copy_n(sums, slice.rows, product + slice.first);
}

void multiply_slice(const MatrixView& rows, const Slice& slice, const void* operand,
                    void* product) {
  if (rows.type == ElementType::float64) {
    multiply_as(rows, slice, static_cast<const double*>(operand), static_cast<double*>(product));
  } else {
    multiply_as(rows, slice, static_cast<const float*>(operand), static_cast<float*>(product));
  }
}

}  // namespace
}  // namespace ilk::sparse::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ilk::sparse {
namespace {

HWY_EXPORT(multiply_slice);

class VectorLayout final : public Layout {
 public:
  VectorLayout(const MatrixView& rows, SparseFormat format, Job& job)
      : rows_(rows), slices_(pack_slices(rows, format, job)) {
    for (const Slice& slice : slices_) {
      bytes_ += sizeof slice + slice.bytes;
      nanoseconds_ +=
          slice.packed ? (0.8 * static_cast<double>(slice.steps)) +
                             (0.17 * static_cast<double>(slice.place_count))
                       : 0.3 * static_cast<double>(rows.slice(slice.first, slice.rows).entries() +
                                                   (3 * slice.rows));
    }
  }

  [[nodiscard]] size_t bytes() const override { return bytes_; }

  void multiply(const MatrixView& dense, const Product& product, Job& job) const override {
    job.share_out(std::ssize(slices_), job.workers_for_call(nanoseconds_),
                  [&](int64_t slice, int /*worker*/) {
                    HWY_DYNAMIC_DISPATCH(multiply_slice)(rows_, slices_[slice], dense.data,
                                                         product.data);
                    job.advance(1 / static_cast<double>(slices_.size()));
                  });
  }

 private:
  MatrixView rows_;
  std::vector<Slice> slices_;
  size_t bytes_ = 0;
  double nanoseconds_ = 0;
};

}  // namespace

std::unique_ptr<Layout> lay_out_for_vectors(const MatrixView& rows, SparseFormat format, Job& job) {
  return std::make_unique<VectorLayout>(rows, format, job);
}

}  // namespace ilk::sparse
#endif
