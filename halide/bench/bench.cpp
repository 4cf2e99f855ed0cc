// Times one layer with hybrid, CSR and dense weights, and checks each answer.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <random>
#include <utility>

#include "core/csr.hpp"
#include "layer.hpp"
#include "matrices.hpp"

namespace ilk::halide {

struct Contender {
  std::string format;
  int vectors;
  int rows;
  std::string order;
  CompiledLayer* run;

  [[nodiscard]] std::string schedule() const {
    return std::to_string(vectors) + "x" + std::to_string(rows) + " " + order;
  }
};

#include "contenders.inc"

namespace {

using Floats = Halide::Runtime::Buffer<float>;

constexpr int rounds = 11;
constexpr double seconds_in_a_turn = 1e-3;
constexpr int64_t largest_dense_matrix = 1 << 21;

struct Result {
  const Contender* contender = nullptr;
  Packed<float> weights{};
  double packing = 0;
  std::vector<double> turns{};
  double seconds = 0;
};

double seconds_for(auto work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// A layer's input and bias, and its output in float64 with the rounding error that each may have.
class Problem {
 public:
  Problem(const MatrixView& matrix, int columns)
      : input_(columns, static_cast<int>(matrix.columns)),
        bias_(static_cast<int>(matrix.rows)),
        output_(columns, static_cast<int>(matrix.rows)),
        expected_(columns, output_.height()),
        tolerance_(columns, output_.height()) {
    std::mt19937 random(3);
    const auto draw = [&](float& value) {
      value = std::uniform_real_distribution(-1.F, 1.F)(random);
    };
    input_.for_each_value(draw);
    bias_.for_each_value(draw);
    expected_.for_each_element([&](int x, int y) {
      double sum = bias_(y);
      double size = std::abs(sum);
      for (int64_t at = matrix.offsets[y]; at < matrix.offsets[y + 1]; ++at) {
        const double term =
            double{static_cast<const float*>(matrix.data)[at]} * input_(x, matrix.indices[at]);
        sum += term;
        size += std::abs(term);
      }
      expected_(x, y) = std::max(sum, 0.0);
      tolerance_(x, y) = 1e-5 * size;
    });
  }

  void run(Result& result) {
    result.contender->run(input_, bias_, result.weights.structure, result.weights.values, output_);
  }

  void check(Result& result) {
    output_.fill(NAN);
    run(result);
    output_.for_each_element([&](int x, int y) {
      if (!(std::abs(output_(x, y) - expected_(x, y)) <= tolerance_(x, y)))
        throw Error(result.contender->format + " " + result.contender->schedule() + " is wrong");
    });
  }

 private:
  Floats input_;
  Floats bias_;
  Floats output_;
  Halide::Runtime::Buffer<double> expected_;
  Halide::Runtime::Buffer<double> tolerance_;
};

Packed<float> weights_for(const Contender& contender, const Matrix& matrix,
                          const Resources& resources) {
  if (contender.format != "dense")
    return pack<float>(matrix, layer_layout(contender.format, contender.rows), resources);
  Job job(resources);
  const Matrix dense = to_dense(matrix, matrix.columns(), job);
  Packed<float> weights = pack<float>(matrix, {.format = SparseFormat::csr});
  weights.values = Floats(dense.values().data(), static_cast<int>(dense.values().size())).copy();
  return weights;
}

std::vector<Result> measure(const Matrix& matrix, int columns, const Resources& resources) {
  Problem problem(matrix, columns);
  std::vector<Result> results;
  for (const Contender& contender : contenders) {
    if (contender.format == "dense" && matrix.rows() * matrix.columns() > largest_dense_matrix)
      continue;
    Result& result = results.emplace_back(Result{.contender = &contender});
    result.packing =
        seconds_for([&] { result.weights = weights_for(contender, matrix, resources); });
    // Compressed rows are the same for all, and where a copy lies is worth a few percent.
    if (contender.format != "dense" && !result.weights.has_panels())
      result.weights = results[0].weights;
    problem.check(result);
  }
  for (int round = 0; round < rounds; ++round) {
    for (Result& result : results) {
      const double warming = seconds_for([&] { problem.run(result); });
      const int repeats = static_cast<int>(seconds_in_a_turn / warming);
      const double seconds = seconds_for([&] {
        for (int i = 0; i < repeats; ++i) problem.run(result);
      });
      result.turns.push_back(repeats > 0 ? seconds / repeats : warming);
    }
  }
  for (Result& result : results) {
    std::ranges::sort(result.turns);
    result.seconds = result.turns[rounds / 2];
  }
  return results;
}

/// The ratios of each group and hybrid contender, by what they compare.
using Ratios = std::map<std::string, std::map<std::string, std::vector<double>>>;

void compare(const Result& hybrid, const std::vector<Result>& results,
             std::map<std::string, std::vector<double>>& ratios) {
  double best_csr = INFINITY;
  for (const Result& other : results) {
    if (other.contender->format == "csr") best_csr = std::min(best_csr, other.seconds);
    if (other.contender->format == "dense" ||
        (other.contender->format != "reordered" && &other != &hybrid &&
         other.contender->schedule() == hybrid.contender->schedule())) {
      ratios["speed over " + other.contender->format].push_back(other.seconds / hybrid.seconds);
    }
  }
  ratios["speed over the best csr"].push_back(best_csr / hybrid.seconds);
  ratios["packing, in products"].push_back(hybrid.packing / hybrid.seconds);
}

void summarize(const Ratios& ratios) {
  std::printf("\nGeometric mean (least, greatest)\n");
  for (const auto& [title, comparisons] : ratios) {
    std::printf("%s\n", title.c_str());
    for (const auto& [what, values] : comparisons) {
      double logs = 0;
      for (const double value : values) logs += std::log(value);
      std::printf("  %-24s %6.2f (%.2f, %.2f)\n", what.c_str(),
                  std::exp(logs / static_cast<double>(values.size())), std::ranges::min(values),
                  std::ranges::max(values));
    }
  }
}

void run(const std::string& only, int columns, int threads) {
  halide_set_num_threads(threads);
  const char* data = std::getenv("ILK_TEST_DATA");
  std::printf("GFLOP/s of non-zeros, with %d dense columns and %d threads; * has panels\n", columns,
              threads);
  Ratios ratios;
  for (const Case& matrix_case :
       list_cases(std::filesystem::path(data != nullptr ? data : "../shared/data") / "sparse")) {
    const std::string name = matrix_case.group + "/" + matrix_case.name;
    if (name.find(only) == std::string::npos) continue;
    const Matrix matrix = matrix_case.make();
    const std::vector<Result> results = measure(matrix, columns, {.threads = threads});
    std::printf("%s", name.c_str());
    std::string schedule;
    for (const Result& result : results) {
      const Contender& contender = *result.contender;
      if (std::exchange(schedule, contender.schedule()) != contender.schedule())
        std::printf(" | %s:", schedule.c_str());
      std::printf(" %s %.0f%s", contender.format.c_str(),
                  2e-9 * static_cast<double>(matrix.view().entries()) * columns / result.seconds,
                  result.weights.has_panels() ? "*" : "");
      if (contender.format == "hybrid" || contender.format == "reordered")
        compare(result, results,
                ratios[matrix_case.group + ": " + contender.format + ", " + schedule]);
    }
    std::printf("\n");
  }
  summarize(ratios);
}

}  // namespace
}  // namespace ilk::halide

int main(int count, char** arguments) try {
  const int columns = count > 2 ? std::stoi(arguments[2]) : 128;
  const int threads = count > 3 ? std::stoi(arguments[3]) : 1;
  if (count > 4 || columns < 128 || threads < 1) {
    std::fprintf(stderr,
                 "usage: halide_bench [PART_OF_A_NAME [COLUMNS [THREADS]]]\n"
                 "COLUMNS is at least 128\n");
    return 2;
  }
  ilk::halide::run(count > 1 ? arguments[1] : "", columns, threads);
} catch (const std::exception& error) {
  std::fprintf(stderr, "halide_bench: %s\n", error.what());
  return 1;
}
