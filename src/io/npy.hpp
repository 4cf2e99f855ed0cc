// The parts of the npy reader that the arrays of an npz archive need too.
#pragma once

#include <string>
#include <vector>

#include "io/array.hpp"

namespace ilk::io {

struct NpyHeader {
  Stored stored;
  bool fortran_order;
  std::vector<int64_t> shape;
};

/// Refuses an array that does not hold real numbers.
NpyHeader read_npy_header(Source& source);
/// All of a file that holds one short ASCII string, as bytes or as Unicode.
std::string read_npy_word(Source& source);

}  // namespace ilk::io
