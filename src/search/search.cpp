// The public entry points: each checks its arguments, picks a device, and hands over to a Searcher.
#include "ilk/search.hpp"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <utility>

#include "core/plugin.hpp"
#include "core/transfer.hpp"
#include "search/checks.hpp"
#include "search/searcher.hpp"

namespace ilk {
namespace {

using knn::Searcher;

/// Encoding costs about as much as the direct stage does for this many queries.
constexpr int64_t queries_that_repay_codes = 128;

/// Where the request and the items' own place decide; the CPU for `auto` on host items.
Device first_device(Device request, const MatrixView& items) {
  if (request.kind == Device::Kind::cpu) return Device::cpu();
  return knn::usable_device(request.is_cuda() && (request.index >= 0 || !items.device.is_cuda())
                                ? request
                                : items.device);
}

/// A rough time on the CPU: the screen's products, and a floor for streaming the codes.
double cpu_seconds(const MatrixView& items, int64_t queries, const Job& job) {
  return static_cast<double>(items.rows) * static_cast<double>(items.columns + 32) *
         static_cast<double>(queries + 12) / (150e9 * job.threads());
}

/// For a GPU that nobody asked for: if it is full, busy or broken, the CPU does the work instead.
template <class Work>
bool gpu_manages(Work work) {
  try {
    work();
    return true;
  } catch (const MemoryError&) {
    return false;
  } catch (const DeviceError&) {
    return false;
  }
}

/// Whether moving host items to the first GPU, start-up included, beats `seconds` on the CPU.
bool gpu_repays(const MatrixView& items, double seconds, const Job& job) {
  const double start = cuda_started() ? 0.002 : 1.0;
  const double upload = static_cast<double>(bytes_of(items)) / 8e9;
  if (seconds < start + upload || !gpu_problem(0).empty()) return false;
  const size_t wanted = (bytes_of(items) / 2 * 3) + bytes_of<int64_t>(8 * items.rows) + (64 << 20);
  size_t granted = 0;
  return gpu_manages([&] { granted = grant_memory(Device::cuda(0), wanted, 0, job); }) &&
         granted == wanted;
}

/// A search's arguments once they are checked.
struct Request {
  MatrixView queries;
  int64_t k;
  SearchOutput output;

  Request(const MatrixView& items, const MatrixView& given, int64_t asked, SearchOutput place)
      : queries(knn::checked_view(given, "queries")),
        k(result_columns(asked, items.rows)),
        output(place) {
    knn::check_dimensions(items, queries);
    output.device = knn::usable_device(output.device);
    if (!empty() && (output.scores == nullptr || output.ids == nullptr)) {
      throw InputError("the output for the scores or the ids is a null pointer");
    }
  }

  [[nodiscard]] bool empty() const { return queries.rows == 0 || k == 0; }
  [[nodiscard]] bool suits_first_gpu() const {
    return queries.device.index <= 0 && output.device.index <= 0;
  }
};

/// Runs `search(output)` on a new result of the right shape.
template <class Search>
SearchResult collect(const MatrixView& queries, int64_t k, int64_t items, Search search) {
  SearchResult result{.queries = knn::checked_view(queries, "queries").rows,
                      .k = result_columns(k, std::max<int64_t>(items, 0)),
                      .scores = {},
                      .ids = {}};
  try {
    result.scores.resize(result.queries * result.k);
    result.ids.resize(result.scores.size());
  } catch (const std::bad_alloc&) {
    throw MemoryError("out of memory for the results: lower k, or search fewer queries at a time");
  }
  search(SearchOutput{.scores = result.scores.data(), .ids = result.ids.data()});
  return result;
}

}  // namespace

void search(const MatrixView& given_items, const MatrixView& queries, int64_t k,
            const SearchOutput& output, const SearchOptions& options, const Filter& /*filter*/) {
  Job job(options.resources);
  const MatrixView items = knn::checked_view(given_items, "items");
  const Request request(items, queries, k, output);
  const Device device = first_device(options.resources.device, items);
  if (request.empty()) {
    knn::check_finite(request.queries, "queries", job);
    knn::check_finite(items, "items", job);
    return;
  }
  const auto run_on = [&](Device runner) {
    Searcher searcher(items, options.metric, runner, false, job);
    if (queries.rows >= queries_that_repay_codes) searcher.encode(request.k, job);
    searcher.search(request.queries, request.k, request.output, job);
  };
  const bool automatic = options.resources.device == Device{} && !device.is_cuda();
  if (automatic && request.suits_first_gpu() &&
      gpu_repays(items, cpu_seconds(items, queries.rows, job), job) &&
      gpu_manages([&] { run_on(Device::cuda(0)); })) {
    return;
  }
  run_on(device);
}

SearchResult search(const MatrixView& items, const MatrixView& queries, int64_t k,
                    const SearchOptions& options, const Filter& /*filter*/) {
  return collect(queries, k, items.rows,
                 [&](const SearchOutput& output) { search(items, queries, k, output, options); });
}

SearchResult neighbors(const MatrixView& items, int64_t k, const SearchOptions& options) {
  SearchResult result = search(items, items, result_columns(k, items.rows) + 1, options);
  // Each row loses itself or, where others outrank it, its last entry.
  const int64_t found = std::exchange(result.k, std::max<int64_t>(result.k - 1, 0));
  size_t kept = 0;
  for (int64_t row = 0; row < result.queries; ++row) {
    const size_t end = kept + result.k;
    for (int64_t at = row * found; kept < end; ++at) {
      if (result.ids[at] == row) continue;
      result.scores[kept] = result.scores[at];
      result.ids[kept++] = result.ids[at];
    }
  }
  result.scores.resize(kept);
  result.ids.resize(kept);
  return result;
}

class Index::State {
 public:
  State(const MatrixView& given, IndexOptions index_options)
      : options(std::move(index_options)), items(knn::checked_view(given, "items")) {
    Job job(options.resources);
    const Device device = first_device(options.resources.device, items);
    if (items.rows == 0) {
      items.device = device;
      return;
    }
    home_ = std::make_unique<Searcher>(items, options.metric, device, options.copy, job);
    if (!home_->encode(1, job)) home_->check_items(job);
    items = home_->items();
  }

  void search(const Request& request, Job& job) {
    const auto run_on = [&](const std::unique_ptr<Searcher>& searcher) {
      searcher->search(request.queries, request.k, request.output, job);
    };
    if (!wants_moved(request, job) || !gpu_manages([&] { run_on(moved_); })) run_on(home_);
  }

  [[nodiscard]] const Searcher* fastest() const { return (has_moved_ ? moved_ : home_).get(); }

  IndexOptions options;
  MatrixView items;

 private:
  /// An automatic index rents the CPU until the rent would have paid for moving to the GPU.
  bool wants_moved(const Request& request, Job& job) {
    if (options.resources.device != Device{} || items.device.is_cuda()) return false;
    const double seconds = cpu_seconds(items, request.queries.rows, job);
    constexpr double gpu_round_trip = 200e-6;
    if (seconds < gpu_round_trip || !request.suits_first_gpu()) return false;
    const double rent = rent_.fetch_add(seconds) + seconds;
    if (!has_moved_ && gpu_repays(items, rent, job)) {
      rent_ = 0;
      gpu_manages([&] { move_to_gpu(job); });
    }
    return has_moved_ && gpu_problem(0).empty();
  }

  // Other threads carry on with the CPU meanwhile.
  void move_to_gpu(Job& job) {
    const std::unique_lock lock(moving_, std::try_to_lock);
    if (!lock || has_moved_) return;
    auto moved = std::make_unique<Searcher>(items, options.metric, Device::cuda(0), false, job);
    moved->encode(1, job);
    moved_ = std::move(moved);
    has_moved_ = true;
  }

  std::unique_ptr<Searcher> home_;
  std::unique_ptr<Searcher> moved_;
  std::atomic<bool> has_moved_ = false;
  std::atomic<double> rent_ = 0;
  std::mutex moving_;
};

Index::Index(const RowInput& items, const IndexOptions& options)
    : state_(std::make_unique<State>(items.view, options)) {}
Index::Index(Index&&) noexcept = default;
Index& Index::operator=(Index&&) noexcept = default;
Index::~Index() = default;

void Index::search(const MatrixView& queries, int64_t k, const SearchOutput& output,
                   const Resources& resources, const Filter& /*filter*/) const {
  Job job(resources);
  const Request request(state_->items, queries, k, output);
  if (request.empty()) {
    knn::check_finite(request.queries, "queries", job);
    return;
  }
  state_->search(request, job);
}

SearchResult Index::search(const MatrixView& queries, int64_t k, const Filter& /*filter*/) const {
  return collect(queries, k, size(), [&](const SearchOutput& output) {
    search(queries, k, output, state_->options.resources);
  });
}

int64_t Index::size() const { return state_->items.rows; }
int64_t Index::dimensions() const { return state_->items.columns; }
Metric Index::metric() const { return state_->options.metric; }

Device Index::device() const {
  const Searcher* searcher = state_->fastest();
  return searcher != nullptr ? searcher->items().device : state_->items.device;
}

size_t Index::code_bytes() const {
  const Searcher* searcher = state_->fastest();
  return searcher != nullptr ? searcher->code_bytes() : 0;
}

}  // namespace ilk
