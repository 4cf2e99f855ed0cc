// Sparse rows for tests, made from dense ones, which the reference takes.
#pragma once

#include "core/csr.hpp"
#include "search/back_ends.hpp"
#include "search/samples.hpp"

namespace ilk::testing {

inline const Resources plain;

/// `spread` moves the columns apart, and keeps their order and their lanes, and so every score.
inline Matrix sparse(const MatrixView& dense, int spread = 0) {
  Job job(plain);
  const Matrix rows = to_csr(dense, job);
  MatrixView view = rows;
  const int factor = 1 + (32 * spread);
  for (std::int32_t& column : std::span(const_cast<std::int32_t*>(view.indices), view.entries()))
    column *= factor;
  view.columns *= factor;
  return {std::make_shared<Matrix>(rows), view};
}

/// Keeps about `entries` of each row. The first columns are frequent, and runs of rows share one.
inline Matrix thinned(Matrix rows, double entries, unsigned seed) {
  std::mt19937 random(seed);
  const auto columns = static_cast<double>(rows.columns());
  for (int64_t at = 0; at < rows.view().entries(); ++at) {
    const int64_t column = at % rows.columns();
    const bool shared = seed % 4 == 0 && column == at / rows.columns() / 50 % rows.columns();
    const double chance = entries / std::log(columns + 1) / static_cast<double>(column + 1.5);
    if (!shared && static_cast<double>(random()) > chance * 0x1p32) rows.values()[at] = 0;
  }
  return rows;
}

/// Sparse search has one path on a GPU.
inline std::vector<std::string> with_cuda(std::vector<std::string> targets) {
  targets.emplace_back("cuda");
  return targets;
}

}  // namespace ilk::testing
