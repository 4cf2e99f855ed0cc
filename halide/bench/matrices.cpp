// The benchmark's matrices: real ones from files, and generated ones that exceed the cache.
#include "matrices.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <random>
#include <sstream>

#include "core/csr.hpp"
#include "ilk/io.hpp"
#include "io/lines.hpp"

namespace ilk::halide {
namespace {

namespace fs = std::filesystem;

/// The columns of each row. Values do not affect speed, and half of the files have none.
using Pattern = std::vector<std::vector<std::int32_t>>;

Matrix with_values(Pattern pattern, int64_t columns) {
  int64_t entries = 0;
  for (auto& row : pattern) {
    std::ranges::sort(row);
    row.erase(std::unique(row.begin(), row.end()), row.end());
    entries += std::ssize(row);
  }
  const auto arrays =
      CsrArrays::allocate(std::ssize(pattern), columns, entries, ElementType::float32);
  for (int64_t row = 0; row < arrays.rows; ++row) {
    std::ranges::copy(pattern[row], arrays.indices + arrays.offsets[row]);
    arrays.offsets[row + 1] = arrays.offsets[row] + std::ssize(pattern[row]);
  }
  std::mt19937 random(1);
  std::generate_n(static_cast<float*>(arrays.values), entries,
                  [&] { return std::uniform_real_distribution<float>(-1, 1)(random); });
  return arrays.matrix();
}

Matrix from_offsets(int64_t rows, int64_t columns, const int64_t* offsets, const auto* indices) {
  Pattern pattern(rows);
  for (int64_t row = 0; row < rows; ++row)
    pattern[row].assign(indices + offsets[row], indices + offsets[row + 1]);
  return with_values(std::move(pattern), columns);
}

/// The integers with which each line starts.
std::vector<std::vector<int64_t>> read_integers(const fs::path& path) {
  const Resources resources;
  Job job(resources);
  io::Source source(path, job);
  source.unpack();
  io::Lines lines(source);
  std::vector<std::vector<int64_t>> all;
  while (const auto line = lines.next()) {
    std::istringstream words{std::string(*line)};
    auto& numbers = all.emplace_back();
    for (int64_t number = 0; words >> number; words.ignore()) numbers.push_back(number);
  }
  return all;
}

/// Three lines: the shape, the offsets and the columns.
Matrix read_layer(const fs::path& path) {
  const auto lines = read_integers(path);
  return from_offsets(lines.at(0).at(0), lines[0].at(1), lines.at(1).data(), lines.at(2).data());
}

Matrix read_matrix_market(const fs::path& path) {
  const Matrix matrix = load(path);
  return from_offsets(matrix.rows(), matrix.columns(), matrix.view().offsets,
                      matrix.view().indices);
}

/// Nodes are numbered afresh, in the same order, since the files leave gaps.
Matrix read_edges(const fs::path& path) {
  auto edges = read_integers(path);
  std::erase_if(edges, [](const auto& line) { return line.size() != 2; });
  std::map<int64_t, std::int32_t> nodes;
  for (const auto& edge : edges) nodes[edge[0]] = nodes[edge[1]] = 0;
  std::int32_t count = 0;
  for (auto& [id, number] : nodes) number = count++;
  Pattern pattern(count);
  for (const auto& edge : edges) pattern[nodes[edge[0]]].push_back(nodes[edge[1]]);
  return with_values(std::move(pattern), count);
}

constexpr int generated_rows = 1 << 17;  // 64 MB of dense operand at 128 columns

/// `length(u)` entries in each row, at `column(row, u)`, for numbers u that are uniform in [0, 1).
Matrix generate(auto length, auto column) {
  std::mt19937 random(2);
  std::uniform_real_distribution<double> uniform;
  Pattern pattern(generated_rows);
  for (int row = 0; row < generated_rows; ++row) {
    for (int left = static_cast<int>(length(uniform(random))); left > 0; --left) {
      pattern[row].push_back(
          std::clamp(static_cast<int>(column(row, uniform(random))), 0, generated_rows - 1));
    }
  }
  return with_values(std::move(pattern), generated_rows);
}

Matrix banded() {
  return generate([](double) { return 32; }, [](int row, double u) { return row - 16 + (33 * u); });
}

Matrix power_law() {
  return generate([](double u) { return std::min(4 / std::pow(1 - u, 0.8), 1e4); },
                  [](int, double u) { return std::pow(generated_rows, u) - 1; });
}

Matrix uniform() {
  return generate([](double) { return 16; }, [](int, double u) { return generated_rows * u; });
}

}  // namespace

std::vector<Case> list_cases(const fs::path& folder) {
  std::vector<Case> cases;
  for (const auto& kind : {std::pair{"dlmc", &read_layer},
                           {"suitesparse", &read_matrix_market},
                           {"snap", &read_edges}}) {
    if (!fs::is_directory(folder / kind.first)) continue;
    std::vector<fs::path> paths(fs::directory_iterator(folder / kind.first), {});
    std::ranges::sort(paths);
    for (const fs::path& path : paths)
      cases.push_back({kind.first, path.stem().stem(), [=] { return kind.second(path); }});
  }
  cases.push_back({"generated", "banded", banded});
  cases.push_back({"generated", "power-law", power_law});
  cases.push_back({"generated", "uniform", uniform});
  return cases;
}

}  // namespace ilk::halide
