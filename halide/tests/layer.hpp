// What the layer's generator and the programs that call its layers agree on.
#pragma once

#include <string_view>

#include "ilk/halide_pack.hpp"

namespace ilk::halide {

/// The signature of a compiled layer: input, bias, structure, values and output.
using CompiledLayer = int(halide_buffer_t*, halide_buffer_t*, halide_buffer_t*, halide_buffer_t*,
                          halide_buffer_t*);

/// The tiles, one above the other, that make a thread's task when the layer goes over strips.
inline constexpr int tiles_in_a_window = 128;

/// `format` is "csr", "hybrid" or "reordered".
inline Layout layer_layout(std::string_view format, int tile_rows) {
  return {.format = format == "csr" ? SparseFormat::csr : SparseFormat::hybrid,
          .height = tile_rows,
          .window = format == "reordered" ? tiles_in_a_window * tile_rows : 0};
}

}  // namespace ilk::halide
