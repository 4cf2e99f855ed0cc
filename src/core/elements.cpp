// Converts elements, on the best instruction set.
#include "core/elements.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/elements.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ilk::HWY_NAMESPACE {
namespace {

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
  for (int64_t i = 0; i < count; ++i) to[i] = converted<To>(from[i]);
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
