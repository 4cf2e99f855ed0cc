// Exact search over dense or sparse vectors: the top k, or all within a threshold. Items and
// queries may each be of either kind, and the answers are the same.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "ilk/error.hpp"
#include "ilk/matrix.hpp"
#include "ilk/resources.hpp"
#include "ilk/results.hpp"
#include "ilk/source.hpp"

namespace ilk {

/// Saved indexes store these numbers, so new metrics go at the end.
enum class Metric : std::uint8_t {
  ip,      ///< inner product, largest first
  cosine,  ///< largest first; 0 where either vector is zero
  l2,      ///< Euclidean distance (not squared), smallest first
};

/// Reads "ip", "cosine" or "l2", in any letter case.
Metric parse_metric(std::string_view text);
std::string_view to_string(Metric metric);

/// Borrowed ids in any order. Repeats, and ids that no item has (such as `no_id`), do no harm.
struct IdLists {
  std::span<const std::int64_t> ids{};
  /// Query q has `ids[offsets[q]]` up to `ids[offsets[q + 1]]`. With no offsets, all queries share
  /// one list. Offsets are always in host memory.
  std::span<const std::int64_t> offsets{};
  Device device = Device::cpu();  ///< of `ids`
};

/// A query finds only the items that it allows and does not exclude.
struct Filter {
  std::optional<IdLists> allow{};
  std::optional<IdLists> exclude{};
};

/// Any search, for the calls that take a sink.
struct SearchRequest {
  /// Unset asks for the self-join: the items are the queries, in order of their ids, and each is
  /// left out of its own results.
  std::optional<RowInput> queries{};
  /// Unset asks for a range search, which needs a threshold.
  std::optional<std::int64_t> k{};
  /// The worst score to return: the least product or cosine, or the largest distance.
  std::optional<double> threshold{};
  Filter filter{};
};

struct SearchOptions {
  Metric metric = Metric::ip;
  Resources resources{};
};

struct IndexOptions {
  Metric metric = Metric::ip;
  /// With `false` the index borrows the items, which must outlive it and stay unchanged.
  bool copy = true;
  /// For building, and for each call that names no resources of its own.
  Resources resources{};
  /// One for each item, in host memory: distinct, and not `no_id`. Unset numbers the items from 0.
  std::optional<std::span<const std::int64_t>> ids{};
};

/// min(k, items), after checking k.
std::int64_t result_columns(std::int64_t k, std::int64_t items);

/// Searches once, preparing the items only as far as these queries repay.
SearchResult search(const MatrixView& items, const MatrixView& queries, std::int64_t k,
                    const SearchOptions& options = {}, const Filter& filter = {});
void search(const MatrixView& items, const MatrixView& queries, std::int64_t k,
            const SearchOutput& output, const SearchOptions& options = {},
            const Filter& filter = {});
/// The general form. Items, queries and results may each be larger than memory.
void search(const RowInput& items, const SearchRequest& request, const ResultSink& sink,
            const SearchOptions& options = {});

/// The self-join: each item's min(k, items - 1) best among the other items.
SearchResult neighbors(const MatrixView& items, std::int64_t k, const SearchOptions& options = {});
/// Every pair whose score is `threshold` or better.
RangeResult range_search(const MatrixView& items, const MatrixView& queries, double threshold,
                         const SearchOptions& options = {}, const Filter& filter = {});

/// Items prepared for many searches. Any number of threads may search and update one index at
/// once: an update takes effect whole or not at all, and a search sees one state throughout.
/// Of the resources given to a call, `device` is not used: the device belongs to the index.
class Index {
 public:
  /// A source is read into memory, and its names are kept. `write_index` needs no such memory.
  explicit Index(const RowInput& items, const IndexOptions& options = {});
  explicit Index(const MatrixView& items, const IndexOptions& options = {})
      : Index(RowInput(items), options) {}
  explicit Index(const Matrix& items, const IndexOptions& options = {})
      : Index(RowInput(items), options) {}
  Index(Index&&) noexcept;
  Index& operator=(Index&&) noexcept;
  ~Index();

  [[nodiscard]] SearchResult search(const MatrixView& queries, std::int64_t k,
                                    const Filter& filter = {}) const;
  void search(const MatrixView& queries, std::int64_t k, const SearchOutput& output,
              const Resources& resources, const Filter& filter = {}) const;
  void search(const SearchRequest& request, const ResultSink& sink,
              const Resources& resources) const;
  [[nodiscard]] RangeResult range_search(const MatrixView& queries, double threshold,
                                         const Filter& filter = {}) const;
  /// The self-join, with a row for each of `ids()`.
  [[nodiscard]] SearchResult neighbors(std::int64_t k) const;

  /// Copies the rows in, in their own element type, and returns their ids. Without `ids` they are
  /// numbered on from the largest id that the index ever had. An id in use is an error.
  std::vector<std::int64_t> add(const MatrixView& rows,
                                std::optional<std::span<const std::int64_t>> ids = {},
                                const Resources* resources = nullptr);
  /// Gives these items new vectors. An id that no item has is an error, here and in the next two.
  void replace(std::span<const std::int64_t> ids, const MatrixView& rows,
               const Resources* resources = nullptr);
  void remove(std::span<const std::int64_t> ids, const Resources* resources = nullptr);
  /// A copy of these items' vectors in host memory, of `type()`.
  [[nodiscard]] Matrix vectors(std::span<const std::int64_t> ids) const;

  /// The file appears whole or not at all. It may replace the one that this index was loaded from,
  /// but none of `inputs`.
  void save(const std::filesystem::path& path, const Resources* resources = nullptr,
            std::span<const std::filesystem::path> inputs = {}) const;
  /// Maps the file, which must not be changed in place while the index lives. Each part is checked
  /// against its checksum when it is first used, so a search may be what reports damage.
  static Index load(const std::filesystem::path& path, const Resources& resources = {});
  /// Such a file without its codes, handed to `write` in order; and an index made from a copy.
  void serialise(const std::function<void(std::string_view)>& write,
                 const Resources* resources = nullptr) const;
  static Index deserialise(std::string_view bytes, const Resources& resources = {});
  /// Checks now all that a loaded index would check on first use.
  void verify(const Resources* resources = nullptr) const;

  [[nodiscard]] std::int64_t size() const;
  [[nodiscard]] std::int64_t dimensions() const;
  /// As its first rows were. Later rows are converted, and `vectors` answers in this form.
  [[nodiscard]] bool is_sparse() const;
  [[nodiscard]] Metric metric() const;
  /// The items' element type or, where they have several, one that holds them all exactly.
  [[nodiscard]] ElementType type() const;
  /// In rising order.
  [[nodiscard]] std::vector<std::int64_t> ids() const;
  [[nodiscard]] bool contains(std::int64_t id) const;
  /// Name i belongs to id i. Null unless the index was built from a source with names and no ids.
  [[nodiscard]] std::shared_ptr<const Names> names() const;
  /// Where large searches run now. An automatic index moves to a GPU once that pays.
  [[nodiscard]] Device device() const;
  /// What the index holds on that device besides the items.
  [[nodiscard]] std::size_t code_bytes() const;

 private:
  class State;
  explicit Index(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

/// Writes what `Index(items, options).save(path)` would, a tile at a time, within the memory limit.
/// `path` may not be one of `inputs`. Returns the number of items.
std::int64_t write_index(const RowInput& items, const std::filesystem::path& path,
                         const IndexOptions& options = {},
                         std::span<const std::filesystem::path> inputs = {});
/// Whether `path` is a regular file that starts as a saved index does.
bool is_index_file(const std::filesystem::path& path);

}  // namespace ilk
