// How fast text is parsed and results are written, in MB for each second of one core's time.
// It is no test and asserts nothing: docs/formats.md says how to build and run it.
#include <fmt/format.h>

#include <algorithm>
#include <ctime>
#include <fstream>
#include <functional>
#include <random>
#include <vector>

#include "ilk/io.hpp"
#include "io/result_writer.hpp"

namespace {

namespace fs = std::filesystem;

void report(std::string_view name, const fs::path& file, const std::function<void()>& action) {
  std::vector<double> seconds;
  for (int run = 0; run < 5; ++run) {
    const std::clock_t start = std::clock();
    action();
    seconds.push_back(static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC);
  }
  std::ranges::sort(seconds);
  fmt::print("| {} | {:.0f} |\n", name,
             static_cast<double>(fs::file_size(file)) / 1e6 / seconds[2]);
  fs::remove(file);
}

struct Shape {
  const char* name;
  const char* number;  ///< a format for a normally distributed value; empty for small integers
  const char* separator = ",";
  const char* start = "";  ///< a format for the row's number
  const char* end = "";
  int columns = 100;
  bool decimal_comma = false;
  ilk::ElementType type = ilk::ElementType::float32;
};

void time_reading(const Shape& shape, const fs::path& file) {
  std::mt19937 random(0);
  std::normal_distribution<double> normal;
  std::string text;
  for (int row = 0; text.size() < 30'000'000; ++row) {
    text += fmt::format(fmt::runtime(shape.start), row);
    for (int column = 0; column < shape.columns; ++column) {
      const double value = normal(random);
      if (column > 0) text += shape.separator;
      text += *shape.number == '\0' ? fmt::to_string(static_cast<int>(30 * value * value))
                                    : fmt::format(fmt::runtime(shape.number), value);
    }
    text += fmt::format("{}\n", shape.end);
  }
  if (shape.decimal_comma) std::ranges::replace(text, '.', ',');
  std::ofstream(file) << text;
  std::vector<double> rows(1000 * shape.columns);
  report(shape.name, file, [&] {
    const auto source = ilk::open_rows({&file, 1}, {.text_type = shape.type});
    while (source->read(rows.data(), 1000) == 1000) continue;
  });
}

/// Rows of 20 entries at random among 100,000 columns. `by_column` lists them as SuiteSparse does.
void time_sparse(std::string_view name, const fs::path& file, const char* number,
                 bool by_column = false) {
  constexpr int size = 100'000;
  constexpr int each = 20;
  const bool libsvm = file.extension() == ".svm";
  std::mt19937 random(0);
  std::normal_distribution<double> normal;
  std::string text =
      libsvm ? ""
             : fmt::format("%%MatrixMarket matrix coordinate {0} general\n{1} {1} {2}\n",
                           *number == '\0' ? "pattern" : "real", size, size * each);
  for (int line = 1; line <= size; ++line) {
    if (libsvm) text += "\n+1";
    for (int at = 0; at < each; ++at) {
      const int other = 1 + (at * (size / each)) + static_cast<int>(random() % (size / each));
      const std::string value = fmt::format(fmt::runtime(number), normal(random));
      text += libsvm ? fmt::format(" {}:{}", other, value)
                     : fmt::format("{} {} {}\n", by_column ? other : line, by_column ? line : other,
                                   value);
    }
  }
  std::ofstream(file) << text;
  report(name, file, [&] { ilk::load(file, {.resources = {.threads = 1}}); });
}

void time_writing(const fs::path& file, bool named) {
  constexpr int queries = 10'000;
  constexpr int k = 100;
  std::mt19937 random(0);
  ilk::Names names;
  for (int row = 0; row < 100'000; ++row) names.push_back(fmt::format("item_{}", row));
  std::vector<double> scores;
  std::vector<std::int64_t> ids;
  for (int at = 0; at < queries * k; ++at) {
    scores.push_back(std::uniform_real_distribution<>()(random));
    ids.push_back(static_cast<std::int64_t>(random()) % names.size());
  }
  const ilk::Names* shown = named ? &names : nullptr;
  report(fmt::format("Writing {}{}", file.extension().string(), named ? " with names" : ""), file,
         [&] {
           const ilk::Resources resources;
           ilk::Job job(resources);
           ilk::io::ResultWriter writer({.path = file}, {}, job);
           writer.write({.queries = queries, .k = k, .scores = scores, .ids = ids},
                        {.queries = shown, .items = shown});
           writer.commit();
         });
}

}  // namespace

int main() {
  const fs::path folder = fs::temp_directory_path();
  for (const Shape& shape : std::vector<Shape>{
           {"CSV, 6 decimals", "{:.6f}"},
           {"CSV, 2 decimals", "{:.2f}"},
           {"CSV from numpy.savetxt", "{:.18e}"},
           {"CSV, 17 digits as float64", "{}", ",", "", "", 100, false, ilk::ElementType::float64},
           {"CSV, small integers", ""},
           {"CSV, decimal commas", "{:.4f}", ";", "", "", 100, true},
           {"CSV, every cell quoted", "\"{:.4f}\""},
           {"CSV, an id and 3 columns", "{:.6f}", ",", "item_{},", "", 3},
           {"CSV, a vector in one cell", "{:.8f}", ", ", "item_{},\"[", "]\""},
           {"GloVe", "{:.5g}", " ", "word{} "}}) {
    time_reading(shape, folder / "ilk-bench.txt");
  }
  time_sparse("Matrix Market by row, 17 digits", folder / "ilk-bench.mtx", "{}");
  time_sparse("Matrix Market by column, 17 digits", folder / "ilk-bench.mtx", "{}", true);
  time_sparse("Matrix Market by column, 6 decimals", folder / "ilk-bench.mtx", "{:.6f}", true);
  time_sparse("Matrix Market by column, pattern", folder / "ilk-bench.mtx", "", true);
  time_sparse("LIBSVM, 6 decimals", folder / "ilk-bench.svm", "{:.6f}");
  time_sparse("LIBSVM, ones", folder / "ilk-bench.svm", "1");
  for (const char* suffix : {"tsv", "jsonl", "npy", "ivecs", "ibin"}) {
    time_writing(folder / fmt::format("ilk-bench.{}", suffix), false);
  }
  for (const char* suffix : {"tsv", "jsonl"}) {
    time_writing(folder / fmt::format("ilk-bench.{}", suffix), true);
  }
}
