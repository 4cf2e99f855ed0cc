// One step of a random walk, by the pipeline that aot_generator.cpp compiles, without libHalide.
#include <cstdio>
#include <ilk/halide_pack.hpp>

#include "spread.h"

int main() {
  // Page 0 links to pages 1 and 2, page 1 to page 2, and page 2 to page 0.
  const std::int64_t offsets[] = {0, 2, 3, 4};
  const std::int32_t targets[] = {1, 2, 2, 0};
  const double chances[] = {0.5, 0.5, 1, 1};
  auto links = ilk::halide::pack_transposed<double>(
      ilk::MatrixView::csr(3, 3, offsets, targets, chances), {.format = ilk::SparseFormat::csr});

  Halide::Runtime::Buffer<double> before(3), after(3);
  before.fill(4);
  if (spread(links.structure, links.values, before, after) != 0) return 1;
  std::printf("%g %g %g\n", after(0), after(1), after(2));
}
