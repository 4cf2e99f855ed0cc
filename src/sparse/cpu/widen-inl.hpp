// Places and masks as wide as the values that they stand for. Included once for each target.
#if defined(ILK_SPARSE_WIDEN) == defined(HWY_TARGET_TOGGLE)
#ifdef ILK_SPARSE_WIDEN
#undef ILK_SPARSE_WIDEN
#else
#define ILK_SPARSE_WIDEN
#endif

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ilk::sparse::HWY_NAMESPACE {

template <class T, class Int32s>
HWY_INLINE auto widened(Int32s narrow) {
  if constexpr (sizeof(T) == 8) {
    return hwy::HWY_NAMESPACE::PromoteTo(hwy::HWY_NAMESPACE::ScalableTag<std::int64_t>(), narrow);
  } else {
    return narrow;
  }
}

}  // namespace ilk::sparse::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
