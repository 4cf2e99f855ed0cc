// The element types: their values, and how code that is written once reaches each of them.
#pragma once

#include <type_traits>

#include "core/numbers.hpp"
#include "ilk/matrix.hpp"

namespace ilk {

/// Returns `use(T{})`, where T is the C++ type of the elements.
template <class Use>
ILK_SHARED constexpr auto with_type(ElementType type, Use use) {
  switch (type) {
    case ElementType::float64:
      return use(double{});
    case ElementType::float16:
      return use(Float16{});
    case ElementType::bfloat16:
      return use(BFloat16{});
    case ElementType::int8:
      return use(std::int8_t{});
    case ElementType::uint8:
      return use(std::uint8_t{});
    case ElementType::int32:
      return use(std::int32_t{});
    default:
      return use(float{});
  }
}

/// Whether some values of the type need float64. Float32 holds all those of any other type.
ILK_SHARED constexpr bool is_wide(ElementType type) {
  return type == ElementType::float64 || type == ElementType::int32;
}

/// A type that holds every value of both.
constexpr ElementType common_type(ElementType a, ElementType b) {
  if (a == b) return a;
  return is_wide(a) || is_wide(b) ? ElementType::float64 : ElementType::float32;
}

/// The element's value, exactly, as a float or a double.
template <class T>
ILK_SHARED auto value_of(T element) {
  if constexpr (std::is_same_v<T, Float16>) {
#ifdef __CUDA_ARCH__
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(element.bits));
    return value;
#else
    // In float32's fields the exponent is 112 too small. A denormal is made as 2^-14 + itself.
    const std::uint32_t size = (element.bits & 0x7fffU) << 13;
    const std::uint32_t normal = size + (size >= 0x7c00U << 13 ? 224U << 23 : 112U << 23);
    const auto tiny = same_bits<std::uint32_t>(same_bits<float>(size + (113U << 23)) - 0x1p-14F);
    return same_bits<float>((size < 0x400U << 13 ? tiny : normal) |
                            ((element.bits & 0x8000U) << 16));
#endif
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return same_bits<float>(std::uint32_t{element.bits} << 16);
  } else if constexpr (std::is_same_v<T, double> || std::is_same_v<T, std::int32_t>) {
    return static_cast<double>(element);
  } else {
    return static_cast<float>(element);
  }
}

/// Writes `count` elements that lie `stride` elements apart in host memory, side by side. The new
/// type is the old one, float32 or float64; only a wide type to float32 rounds.
void convert(void* to, ElementType to_type, const void* from, ElementType from_type, int64_t count,
             int64_t stride = 1);

}  // namespace ilk
