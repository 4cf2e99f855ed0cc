// Converts elements, on the best instruction set.
#include "core/elements.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/elements.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ilk::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <class To, class From>
HWY_INLINE To converted(From element) {
  if constexpr (std::is_same_v<To, From>) {
    return element;
  } else {
    return static_cast<To>(value_of(element));
  }
}

template <class To, class From>
void convert_as(To* HWY_RESTRICT to, const From* HWY_RESTRICT from, int64_t count, int64_t stride) {
  if (stride != 1) {
    for (int64_t i = 0; i < count; ++i) to[i] = converted<To>(from[i * stride]);
    return;
  }
  int64_t done = 0;
  // Highway's own conversion, where x86 has no instruction for it, turns infinity into 65536.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  if constexpr (std::is_same_v<From, Float16> && !std::is_same_v<To, From>) {
    const hn::ScalableTag<To> wide;
    const hn::Rebind<float, decltype(wide)> floats;
    const hn::Rebind<hwy::float16_t, decltype(wide)> halves;
    constexpr int lanes = hn::MaxLanes(decltype(wide)());
    for (; done + lanes <= count; done += lanes) {
      const auto values = hn::PromoteTo(
          floats, hn::LoadU(halves, reinterpret_cast<const hwy::float16_t*>(from + done)));
      if constexpr (std::is_same_v<To, float>) {
        hn::StoreU(values, wide, to + done);
      } else {
        hn::StoreU(hn::PromoteTo(wide, values), wide, to + done);
      }
    }
  }
#endif
  for (int64_t i = done; i < count; ++i) to[i] = converted<To>(from[i]);
}

template <class From>
void convert_from(void* to, ElementType to_type, const void* from, int64_t count, int64_t stride) {
  const auto* values = static_cast<const From*>(from);
  if (to_type == ElementType::float32) {
    convert_as(static_cast<float*>(to), values, count, stride);
  } else if (to_type == ElementType::float64) {
    convert_as(static_cast<double*>(to), values, count, stride);
  } else {
    convert_as(static_cast<From*>(to), values, count, stride);
  }
}

void convert(void* to, ElementType to_type, const void* from, ElementType from_type, int64_t count,
             int64_t stride) {
  with_type(from_type, []<class From>(From) { return &convert_from<From>; })(to, to_type, from,
                                                                             count, stride);
}

}  // namespace
}  // namespace ilk::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ilk {

HWY_EXPORT(convert);

void convert(void* to, ElementType to_type, const void* from, ElementType from_type, int64_t count,
             int64_t stride) {
  HWY_DYNAMIC_DISPATCH(convert)(to, to_type, from, from_type, count, stride);
}

}  // namespace ilk
#endif
