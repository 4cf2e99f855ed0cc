// The fast path for numbers in text. It gives the correctly rounded value, or declines.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <type_traits>

#include "core/numbers.hpp"

namespace ilk::io {

/// Rounds a number that `scan_number` has delimited. False if it is out of range.
template <class T>
bool round_slowly(const char* first, const char* last, T& value);

namespace decimal {

// With up to 19 digits, these powers give normal float32 values.
constexpr int least_power = -37;
constexpr int greatest_power = 18;
constexpr int greatest_exact_power = 22;  ///< in float64

constexpr auto powers = [] {
  std::array<double, greatest_exact_power - least_power + 1> table{};
  long double power = 1;
  for (int exponent = 0; exponent <= -least_power; ++exponent, power *= 10) {
    table[-least_power - exponent] = static_cast<double>(1 / power);
    if (exponent <= greatest_exact_power)
      table[exponent - least_power] = static_cast<double>(power);
  }
  return table;
}();

inline const char* scan_digits(const char* at, const char* end, std::uint64_t& digits) {
  for (; at != end; ++at) {
    const auto digit = static_cast<unsigned char>(*at - '0');
    if (digit > 9) break;
    digits = (10 * digits) + digit;
  }
  return at;
}

// Three roundings leave the product within 4 units of its last place. It then rounds to the same
// float32 as the true value does, unless it lies that near the middle between two of them.
inline bool round_quickly(std::uint64_t digits, int64_t power, float& value) {
  if (power < least_power || power > greatest_power) return false;
  const double product = static_cast<double>(digits) * powers[power - least_power];
  constexpr std::uint64_t middle = 1U << 28;
  value = static_cast<float>(product);
  return ((same_bits<std::uint64_t>(product) - middle + 8) & ((2 * middle) - 1)) > 16;
}

// x86's long double holds any digits and these powers exactly. Rounding its result once more is
// right unless that lies exactly in the middle between two float64 values.
inline bool round_extended(std::uint64_t digits, int64_t power, double& value) {
  static constexpr auto exact_powers = [] {
    std::array<long double, 28> table{1};
    for (size_t exponent = 1; exponent < table.size(); ++exponent)
      table[exponent] = 10 * table[exponent - 1];
    return table;
  }();
  if (std::numeric_limits<long double>::digits != 64 || std::abs(power) >= std::ssize(exact_powers))
    return false;
  const auto exact = static_cast<long double>(digits);
  const long double result = power < 0 ? exact / exact_powers[-power] : exact * exact_powers[power];
  std::uint64_t significand = 0;
  std::memcpy(&significand, &result, sizeof significand);
  value = static_cast<double>(result);
  return (significand & 0x7ff) != 0x400;
}

// Both operands are exact, so the one operation rounds correctly.
inline bool round_quickly(std::uint64_t digits, int64_t power, double& value) {
  if (digits > std::uint64_t{1} << 53 || std::abs(power) > greatest_exact_power) {
    return round_extended(digits, power, value);
  }
  const auto exact = static_cast<double>(static_cast<int64_t>(digits));
  value = power < 0 ? exact / powers[-power - least_power] : exact * powers[power - least_power];
  return true;
}

// Signs come at random, so a branch would be mispredicted half of the time.
template <class T>
T with_sign(T size, bool negative) {
  using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
  return same_bits<T>(same_bits<Bits>(size) | (Bits{negative} << ((8 * sizeof(T)) - 1)));
}

constexpr std::uint64_t ones = 0x0101010101010101;

inline std::uint64_t word_at(const char* bytes) {
  std::uint64_t word = 0;
  std::memcpy(&word, bytes, sizeof word);
  return word;
}

/// Of bytes from which '0' has been taken by xor: the top bit of the first that was no digit is
/// set, and none before it.
inline std::uint64_t non_digits(std::uint64_t word) {
  return (word | (word + (0x76 * ones))) & (0x80 * ones);
}

/// The number whose eight digits are these bytes. Neighbours are joined into pairs, fours, then
/// all.
inline std::int32_t join_digits(std::uint64_t word) {
  word = ((word * 10) + (word >> 8)) & 0x00ff00ff00ff00ff;
  word = ((word * 100) + (word >> 16)) & 0x0000ffff0000ffff;
  return static_cast<std::int32_t>((word * 10000) + (word >> 32));
}

/// As `scan_digits` from 0, with no branch on the length where that is below 8.
inline const char* scan_index(const char* at, const char* end, std::uint64_t& digits) {
  if (end - at < 8) return scan_digits(at, end, digits);
  const std::uint64_t word = word_at(at) ^ ('0' * ones);
  const int count = std::countr_zero(non_digits(word)) / 8;
  if (count == 0) return at;
  digits = join_digits(word << (64 - (8 * count)));
  return count < 8 ? at + count : scan_digits(at + 8, end, digits);
}

/// As `scan_digits`, for runs that are often long.
inline const char* scan_many_digits(const char* at, const char* end, std::uint64_t& digits) {
  for (; end - at >= 8; at += 8) {
    const std::uint64_t word = word_at(at) ^ ('0' * ones);
    if (non_digits(word) != 0) break;
    digits = (100'000'000 * digits) + join_digits(word);
  }
  return scan_digits(at, end, digits);
}

/// Bit i is set if the i-th of 64 bytes is `letter`.
inline std::uint64_t places_of(char letter, const char* bytes) {
  std::uint64_t places = 0;
  for (int at = 0; at < 64; at += 8) {
    const std::uint64_t word = word_at(bytes + at) ^ (static_cast<unsigned char>(letter) * ones);
    const std::uint64_t zeros = ~(((word & (0x7f * ones)) + (0x7f * ones)) | word) & (0x80 * ones);
    places |= ((zeros * 0x0002040810204081) >> 56) << at;  // gathers the bytes' top bits
  }
  return places;
}

}  // namespace decimal

/// Reads up to `count` cells of `[ ][-]digits`, each of up to 8 digits and followed by the
/// separator, and moves `cell` past them. Such cells are too short to repay a mispredicted branch
/// each, so it finds the separators of 64 bytes first, and converts without looking at single
/// digits.
template <class T>
int64_t scan_short_integers(const char*& cell, const char* end, char separator, T* to,
                            int64_t count) {
  using decimal::ones;
  using decimal::word_at;
  std::array<char, 64 + 16> padded;
  for (int64_t done = 0;;) {
    const char* block = cell;
    if (end - cell < std::ssize(padded)) {
      padded = {};
      std::copy(cell, end, padded.data());
      block = padded.data();
    }
    int64_t start = 0;
    bool plain = true;
    for (auto stops = decimal::places_of(separator, block); stops != 0; stops &= stops - 1) {
      const int stop = std::countr_zero(stops);
      int64_t first = start + (block[start] == ' ' ? 1 : 0);
      const bool negative = block[first] == '-';
      first += negative ? 1 : 0;
      const int64_t digits = stop - first;
      const std::uint64_t word = (word_at(block + first) ^ ('0' * ones))
                                 << ((64 - (8 * digits)) & 63);
      plain = done < count && digits >= 1 && digits <= 8 && decimal::non_digits(word) == 0;
      if (!plain) break;
      to[done++] = decimal::with_sign(static_cast<T>(decimal::join_digits(word)), negative);
      start = stop + 1;
    }
    cell += start;
    if (!plain || start < 48) return done;
  }
}

/// Reads `[-]digits[mark digits][e[sign]digits]` and returns its end. Returns null for anything
/// else, and for a value that is out of range. Sets `marked` if the number has the decimal mark.
template <class T>
[[gnu::always_inline]] inline const char* scan_number(const char* first, const char* end, char mark,
                                                      T& value, bool& marked) {
  if (first == end) return nullptr;
  const bool negative = *first == '-';
  const char* const start = first + (negative ? 1 : 0);
  std::uint64_t digits = 0;
  const char* at = decimal::scan_digits(start, end, digits);
  int64_t count = at - start;
  if (count == 0) return nullptr;
  int64_t power = 0;
  if (at != end && *at == mark) {
    const char* const fraction = at + 1;
    at = sizeof(T) == 8 ? decimal::scan_many_digits(fraction, end, digits)
                        : decimal::scan_digits(fraction, end, digits);
    if (at == fraction && mark != '.') return nullptr;
    power = fraction - at;
    count -= power;
    marked = true;
  }
  if (at != end && (*at | 0x20) == 'e') {
    if (++at == end) return nullptr;
    const bool small = *at == '-';
    const char* const exponent_start = at + (small || *at == '+' ? 1 : 0);
    std::uint64_t exponent = 0;
    at = decimal::scan_digits(exponent_start, end, exponent);
    if (at == exponent_start || at - exponent_start > 4) return nullptr;
    power += small ? -static_cast<int64_t>(exponent) : static_cast<int64_t>(exponent);
  }
  T size = 0;
  if ((count > 19 || !decimal::round_quickly(digits, power, size)) &&
      !round_slowly(start, at, size)) {
    return nullptr;
  }
  value = decimal::with_sign(size, negative);
  return at;
}

}  // namespace ilk::io
