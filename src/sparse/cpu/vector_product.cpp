// A sparse matrix times a vector, a slice at a time.
#include <algorithm>
#include <cstring>

#include "sparse/cpu/slab_product.hpp"
#include "sparse/cpu/slices.hpp"
#include "sparse/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "sparse/cpu/vector_product.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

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
  // Two places a load, as loads are what the processor runs out of.
  using Pair = std::conditional_t<sizeof(Place) == 2, std::uint32_t, std::uint64_t>;
  constexpr int bits = 8 * sizeof(Place);
  constexpr Pair low = (Pair{1} << bits) - 1;
  Pair first;
  Pair second;
  Quad factors;
  std::memcpy(&first, places, sizeof first);
  std::memcpy(&second, places + 2, sizeof second);
  std::memcpy(&factors, values, sizeof factors);
  sums += factors * Quad{operand[first & low], operand[first >> bits], operand[second & low],
                         operand[second >> bits]};
}

template <class T>
void multiply_rows(const MatrixView& rows, const T* operand, T* product) {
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

template <class T>
void add_quads(const Slice& slice, const T* operand, T* sums) {
  const std::uint16_t* places = slice.places.data();
  const auto* values = static_cast<const T*>(slice.quad_values.get());
  for (const auto [first_column, length, count] : slice.quads) {
    const T* band = operand + first_column;
    for (int64_t i = 0; i < count; ++i) {
      std::uint64_t rows;
      std::memcpy(&rows, places, sizeof rows);
      places += quad_lanes;
      typename QuadOf<T>::Type quad{};
      for (int step = 0; step < length; ++step, places += quad_lanes, values += quad_lanes)
        add_quad(quad, values, band, places);
      for (int lane = 0; lane < quad_lanes; ++lane)
        sums[rows >> (16 * lane) & 0xffff] += quad[lane];
    }
  }
}

template <class T>
void set_panels(const Slice& slice, const T* operand, T* sums) {
  constexpr hn::ScalableTag<T> tag;
  constexpr int lanes = hn::MaxLanes(tag);
  if constexpr (lanes >= 8) {
    const hn::RebindToSigned<hn::ScalableTag<T>> index_tag;
    const std::int32_t* window = slice.windows.data();
    const std::int8_t* picks = slice.picks.data();
    const auto* values = static_cast<const T*>(slice.panel_values.get());
    const auto step = [&](auto sum) HWY_ATTR {
      const auto narrow = hn::PromoteTo(hn::CappedTag<std::int32_t, lanes>(),
                                        hn::LoadU(hn::CappedTag<std::int8_t, lanes>(), picks));
      auto wide = hn::Zero(index_tag);
      if constexpr (sizeof(T) == 8) {
        wide = hn::PromoteTo(index_tag, narrow);
      } else {
        wide = narrow;
      }
      // An idle lane takes a zero, not whatever lies in the window: that might be infinite.
      const auto idle = hn::Lt(wide, hn::Zero(index_tag));
      const auto picked =
          hn::TableLookupLanes(hn::LoadU(tag, operand + *window),
                               hn::IndicesFromVec(tag, hn::IfThenZeroElse(idle, wide)));
      sum = hn::MulAdd(hn::Load(tag, values), hn::IfThenZeroElse(hn::RebindMask(tag, idle), picked),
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
  kept.assign(slice.rows + 16, 0);
  T* sums = kept.data();
  set_panels(slice, operand, sums);
  add_quads(slice, operand, sums);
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
      : rows_(rows),
        slices_(pack_slices(rows, format, static_cast<int>(lanes_of(rows.type)), job)) {
    for (const Slice& slice : slices_) {
      bytes_ += sizeof slice + slice.bytes;
      nanoseconds_ +=
          slice.packed ? (0.8 * static_cast<double>(slice.windows.size())) +
                             (0.17 * static_cast<double>(slice.places.size()))
                       : 0.3 * static_cast<double>(rows.slice(slice.first, slice.rows).entries() +
                                                   (3 * slice.rows));
    }
  }

  [[nodiscard]] size_t bytes() const override { return bytes_; }

  void multiply(const MatrixView& dense, const Product& product, Job& job) const override {
    static const double F = getenv("WF") ? atof(getenv("WF")) : 5;
    job.for_each(
        std::ssize(slices_), job.workers_for(nanoseconds_ * F), [&](int64_t slice, int /*worker*/) {
          HWY_DYNAMIC_DISPATCH(multiply_slice)(rows_, slices_[slice], dense.data, product.data);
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
