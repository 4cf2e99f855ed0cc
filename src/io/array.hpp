// One array of numbers after a header, as npy, fbin and safetensors store it.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "ilk/source.hpp"
#include "io/source.hpp"

namespace ilk::io {

/// The type of the numbers in a file, which need not be an `ElementType`.
struct Stored {
  enum class Kind : std::uint8_t { floating, brain_floating, signed_integer, unsigned_integer };

  Kind kind = Kind::floating;
  int bytes = 4;
  bool big_endian = false;
};

Stored stored_as(ElementType type);
/// For `f`, `i` or `u` in either case, if ilk reads such numbers of that size.
std::optional<Stored> stored_by_letter(char letter, int64_t bytes);

struct ArrayLayout {
  int64_t rows = 0;
  int64_t columns = 0;
  Stored stored{};
  bool fortran_order = false;
  int64_t before = 0;          ///< bytes between the header and the array
  int64_t after = 0;           ///< bytes between the array and the end of the file
  bool may_end_early = false;  ///< whether all of those may be absent
};

/// Takes one axis for a single row. Throws for a shape that is no matrix of a possible size.
ArrayLayout matrix_of(std::span<const int64_t> shape, Stored stored, const Source& source);
/// The source stands just after the header.
std::unique_ptr<RowSource> open_array(Source& source, const ArrayLayout& layout);

struct IntegerArray {
  std::vector<int64_t> values;
  std::optional<int64_t> rows;  ///< unset for one axis
};
/// All of an npy file of integers, with none of their bits lost to float64.
IntegerArray read_integers(Source& source);

}  // namespace ilk::io
