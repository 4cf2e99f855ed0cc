// Searching once, among items in memory or from a source.
#include "ilk/search.hpp"

#include <numeric>

#include "core/budget.hpp"
#include "core/pages.hpp"
#include "io/spill.hpp"
#include "search/batches.hpp"
#include "search/checks.hpp"

namespace ilk {
namespace knn {
namespace {

/// Items that nothing has prepared.
class RawItems final : public Catalogue {
 public:
  /// `others` are the places of the queries and the results.
  RawItems(const RowInput& given, const SearchOptions& options,
           std::initializer_list<Device> others, Job& job)
      : metric_(options.metric),
        feed_(checked_feed(given, "items", job)),
        choice_(first_device(options.resources.device, feed_.shape()),
                options.resources.device == Device{} && suit_first_gpu(others), job) {}

  [[nodiscard]] Metric metric() const override { return metric_; }
  [[nodiscard]] RowSet shape() const override { return feed_.shape(); }
  [[nodiscard]] size_t bytes_per_sweep() const override {
    return feed_.rows() ? shape().bytes() : size_t{4} << 30;
  }

  bool open(std::optional<int64_t> k, Job& job) override {
    if (!feed_.rows()) read_ahead(k, job);
    return feed_.share_before(0).has_value();
  }

  void sweep(const Asked& asked, const HostFilter& filter, Collector& collector, double share,
             Job& job) override {
    Sweep sweep(metric_, asked, filter, collector, choice_, job);
    const int64_t first = feed_.rows() ? 0 : head_.rows();
    if (first > 0) {
      sweep.visit({.items = head_}, share * feed_.share_before(first).value_or(0));
      drop_head();
    }
    sweep.visit(feed_, first, share);
  }

  void check_items(Job& job) override {
    if (const RowSet* items = feed_.in_memory()) check_values(*items, "items", {}, job);
  }

  MatrixView own_rows(int64_t first, std::span<int64_t> ids, Matrix& copy, Job& job) override {
    std::iota(ids.begin(), ids.end(), first);
    if (const RowSet* items = feed_.in_memory()) return items->stored.slice(first, std::ssize(ids));
    copy = Matrix(std::ssize(ids), feed_.columns(), feed_.type());
    feed_.read({.data = copy.data(), .device = Device::cpu(), .type = copy.type()}, first,
               copy.rows(), job);
    return copy;
  }

 private:
  void drop_head() {
    head_ = {};
    hold_.reset();
  }

  /// Keeps a stream in memory while it fits, and otherwise in a temporary file.
  void read_ahead(std::optional<int64_t> k, Job& job) {
    const auto each = static_cast<int64_t>(std::max<size_t>(feed_.row_bytes(), 1));
    const Claim claim{
        .wanted = INT64_MAX / each, .each = static_cast<size_t>(each), .share = 0.4, .reserve = 0};
    const int64_t most = grant_units(Device::cpu(), claim, job);
    const int64_t step = std::clamp<int64_t>((8 << 20) / each, 1, ceil_div(most, 4));
    const int64_t enough = k ? std::max(*k, std::min(most / 2, (64 << 20) / each)) : INT64_MAX;
    const auto pages = std::make_shared<Pages>();
    const auto read_to = [&](int64_t row) {
      job.advance();
      void* place = pages->room(row * each, step * each).data();
      return feed_.read({.data = place, .device = Device::cpu(), .type = feed_.type()}, 0, step,
                        job);
    };
    const auto kept = [&](int64_t rows) {
      return Matrix({pages, pages->data()}, rows, feed_.columns(), Device::cpu(), feed_.type());
    };
    int64_t rows = 0;
    int64_t count = step;
    for (; count == step && rows < enough && rows + step <= most; rows += count)
      count = read_to(rows);
    if (count < step || rows >= enough) {
      pages->resize(rows * each);
      head_ = kept(rows);
      hold_.emplace(job, Device::cpu(), rows * each);
      if (count < step) feed_ = Feed(head_);
      return;
    }
    spill_ = std::make_unique<io::Spill>(feed_.type(), feed_.columns(), job.resources());
    spill_->append(kept(rows));
    while (count == step) {
      count = read_to(0);
      spill_->append(kept(count));
    }
    feed_ = Feed(*spill_);
  }

  Metric metric_;
  Feed feed_;
  DeviceChoice choice_;
  Matrix head_;  ///< what has been read of a stream
  std::optional<Hold> hold_;
  std::unique_ptr<io::Spill> spill_;
};

}  // namespace
}  // namespace knn

void search(const MatrixView& items, const MatrixView& queries, int64_t k,
            const SearchOutput& output, const SearchOptions& options, const Filter& filter) {
  Job job(options.resources);
  knn::RawItems raw(items, options, {queries.device, output.device}, job);
  knn::search_into(raw, queries, k, output, filter, job);
}

SearchResult search(const MatrixView& items, const MatrixView& queries, int64_t k,
                    const SearchOptions& options, const Filter& filter) {
  Job job(options.resources);
  knn::RawItems raw(items, options, {queries.device}, job);
  return knn::search_into_result(raw, queries, k, filter, job);
}

void search(const RowInput& items, const SearchRequest& request, const ResultSink& sink,
            const SearchOptions& options) {
  Job job(options.resources);
  try {
    knn::RawItems raw(items, options, {request.queries.value_or(items).view.device}, job);
    knn::search_in_batches(raw, request, sink, job);
  } catch (const knn::BadRow& bad) {
    bad.locate_in(items, "items");
    throw;
  }
}

SearchResult neighbors(const MatrixView& items, int64_t k, const SearchOptions& options) {
  SearchResult result;
  search(items, {.k = k}, collect_into(result), options);
  return result;
}

RangeResult range_search(const MatrixView& items, const MatrixView& queries, double threshold,
                         const SearchOptions& options, const Filter& filter) {
  RangeResult result;
  search(items, {.queries = queries, .threshold = threshold, .filter = filter},
         collect_into(result), options);
  return result;
}

}  // namespace ilk
