// Exact top-k search over dense vectors.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "ilk/error.hpp"
#include "ilk/matrix.hpp"
#include "ilk/resources.hpp"

namespace ilk {

enum class Metric : std::uint8_t {
  ip,      ///< inner product, largest first
  cosine,  ///< largest first; 0 where either vector is zero
  l2,      ///< Euclidean distance (not squared), smallest first
};

/// Reads "ip", "cosine" or "l2", in any letter case.
Metric parse_metric(std::string_view text);
std::string_view to_string(Metric metric);

struct SearchOptions {
  Metric metric = Metric::ip;
  Resources resources{};
};

struct IndexOptions {
  Metric metric = Metric::ip;
  /// With `false` the index borrows the items, which must outlive it and stay unchanged.
  bool copy = true;
  /// For building, and for each search that names no resources of its own.
  Resources resources{};
};

/// Row-major tables with a row for each query, best first. Equal scores go to the lower id.
struct SearchResult {
  std::int64_t queries = 0;
  std::int64_t k = 0;  ///< the k that was asked for, or the number of items if that is less
  std::vector<double> scores;
  std::vector<std::int64_t> ids;
};

/// The caller's memory for results: two contiguous tables of `result_columns` columns.
struct SearchOutput {
  double* scores = nullptr;
  std::int64_t* ids = nullptr;
  Device device = Device::cpu();
};

/// min(k, items), after checking k.
std::int64_t result_columns(std::int64_t k, std::int64_t items);

/// Searches once, preparing the items only as far as these queries repay.
SearchResult search(const MatrixView& items, const MatrixView& queries, std::int64_t k,
                    const SearchOptions& options = {});
void search(const MatrixView& items, const MatrixView& queries, std::int64_t k,
            const SearchOutput& output, const SearchOptions& options = {});

/// The self-join: each item's min(k, items - 1) best among the other items.
SearchResult neighbors(const MatrixView& items, std::int64_t k, const SearchOptions& options = {});

/// Items prepared for many searches. Any number of threads may search one index at once.
class Index {
 public:
  explicit Index(const MatrixView& items, const IndexOptions& options = {});
  Index(Index&&) noexcept;
  Index& operator=(Index&&) noexcept;
  ~Index();

  [[nodiscard]] SearchResult search(const MatrixView& queries, std::int64_t k) const;
  /// `resources.device` is not used: the device belongs to the index.
  void search(const MatrixView& queries, std::int64_t k, const SearchOutput& output,
              const Resources& resources) const;

  [[nodiscard]] std::int64_t size() const;
  [[nodiscard]] std::int64_t dimensions() const;
  [[nodiscard]] Metric metric() const;
  /// Where large searches run now. An automatic index moves to a GPU once that pays.
  [[nodiscard]] Device device() const;
  /// What the index holds on that device besides the items.
  [[nodiscard]] std::size_t code_bytes() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace ilk
