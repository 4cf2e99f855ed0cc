// The public index: it publishes one snapshot after another, and each call works on one of them.
#include <mutex>

#include "ilk/io.hpp"
#include "io/output_file.hpp"
#include "search/checks.hpp"
#include "search/index/file.hpp"
#include "search/index/update.hpp"
#include "search/index/view.hpp"

namespace ilk {

using knn::Snapshot;

class Index::State {
 public:
  State(Snapshot first, Resources own, const RowSet& items)
      : resources(std::move(own)),
        residence(resources.device, items),
        current_(std::make_shared<Snapshot>(std::move(first))) {}

  static std::unique_ptr<State> of(std::shared_ptr<const io::Container> saved, Resources own) {
    const Snapshot first = knn::read_snapshot(saved);
    auto state = std::make_unique<State>(first, std::move(own), first.shape());
    state->file = std::move(saved);
    return state;
  }

  [[nodiscard]] std::shared_ptr<const Snapshot> snapshot() const {
    const std::scoped_lock lock(publishing_);
    return current_;
  }

  /// Lets `change(update, snapshot)` work on a copy of the snapshot, and publishes that.
  template <class Change>
  void update(const Resources* given, Change change) {
    Job job(or_own(given));
    updating_.lock(job);
    const std::scoped_lock updating(std::adopt_lock, updating_);
    auto next = std::make_shared<Snapshot>(*snapshot());
    knn::Update update(*next, residence.home(), job);
    change(update, *next);
    update.tidy();
    std::shared_ptr<const Snapshot> other = std::move(next);
    const std::scoped_lock publishing(publishing_);
    current_.swap(other);
  }

  [[nodiscard]] const Resources& or_own(const Resources* given) const {
    return given != nullptr ? *given : resources;
  }

  [[nodiscard]] std::shared_ptr<const Names> names() {
    if (const std::scoped_lock lock(publishing_); names_ || !file) return names_;
    set_names(knn::read_names(*file));
    const std::scoped_lock lock(publishing_);
    return names_;
  }

  void set_names(std::shared_ptr<const Names> read) {
    const std::scoped_lock lock(publishing_);
    if (!names_) names_ = std::move(read);
  }

  Resources resources;
  knn::Residence residence;
  std::shared_ptr<const io::Container> file;

 private:
  mutable Lock publishing_;
  Lock updating_;
  std::shared_ptr<const Snapshot> current_;
  std::shared_ptr<const Names> names_;
};

Index::Index(const RowInput& items, const IndexOptions& options) {
  const MatrixView view = knn::view_of(items);
  state_ = std::make_unique<State>(Snapshot{.metric = options.metric}, options.resources, view);
  knn::NewRows fresh{.rows = view, .ids = options.ids, .copy = options.copy};
  if (items.source != nullptr) {
    fresh.rows = fresh.owner = ilk::load(*items.source, options.resources);
    fresh.copy = false;
    const Names* names = options.ids ? nullptr : items.source->names();
    if (names != nullptr) state_->set_names(std::make_shared<Names>(*names));
  }
  try {
    state_->update(nullptr, [&](knn::Update& update, Snapshot& /*next*/) { update.add(fresh); });
  } catch (const knn::BadRow& bad) {
    bad.locate_in(items, "items");
    throw;
  }
}

Index::Index(std::unique_ptr<State> state) : state_(std::move(state)) {}
Index::Index(Index&&) noexcept = default;
Index& Index::operator=(Index&&) noexcept = default;
Index::~Index() = default;

void Index::search(const MatrixView& queries, int64_t k, const SearchOutput& output,
                   const Resources& resources, const Filter& filter) const {
  Job job(resources);
  knn::IndexView view(state_->snapshot(), state_->residence, {queries.device, output.device});
  knn::search_into(view, queries, k, output, filter, job);
}

SearchResult Index::search(const MatrixView& queries, int64_t k, const Filter& filter) const {
  Job job(state_->resources);
  knn::IndexView view(state_->snapshot(), state_->residence, {queries.device});
  return knn::search_into_result(view, queries, k, filter, job);
}

void Index::search(const SearchRequest& request, const ResultSink& sink,
                   const Resources& resources) const {
  Job job(resources);
  knn::IndexView view(state_->snapshot(), state_->residence,
                      {request.queries ? request.queries->view.device : Device::cpu()});
  knn::search_in_batches(view, request, sink, job);
}

RangeResult Index::range_search(const MatrixView& queries, double threshold,
                                const Filter& filter) const {
  RangeResult result;
  search({.queries = queries, .threshold = threshold, .filter = filter}, collect_into(result),
         state_->resources);
  return result;
}

SearchResult Index::neighbors(int64_t k) const {
  SearchResult result;
  search({.k = k}, collect_into(result), state_->resources);
  return result;
}

std::vector<int64_t> Index::add(const MatrixView& rows, std::optional<std::span<const int64_t>> ids,
                                const Resources* resources) {
  std::vector<int64_t> added;
  state_->update(resources, [&](knn::Update& update, Snapshot& next) {
    update.add({.rows = rows, .ids = ids});
    added.resize(rows.rows);
    for (int64_t i = 0; i < rows.rows; ++i) {
      added[i] = ids ? (*ids)[i] : next.last_id - (rows.rows - 1 - i);
    }
  });
  return added;
}

void Index::replace(std::span<const int64_t> ids, const MatrixView& rows,
                    const Resources* resources) {
  state_->update(resources, [&](knn::Update& update, Snapshot& /*next*/) {
    update.remove(ids);
    update.add({.rows = rows, .ids = ids});
  });
}

void Index::remove(std::span<const int64_t> ids, const Resources* resources) {
  state_->update(resources, [&](knn::Update& update, Snapshot& /*next*/) { update.remove(ids); });
}

Matrix Index::vectors(std::span<const int64_t> ids) const {
  Job job(state_->resources);
  return state_->snapshot()->vectors(ids, job);
}

void Index::save(const std::filesystem::path& path, const Resources* resources,
                 std::span<const std::filesystem::path> inputs) const {
  Job job(state_->or_own(resources));
  io::OutputFile file(path, inputs, job);
  knn::write_snapshot(
      *state_->snapshot(), names().get(), true, [&](std::string_view bytes) { file.write(bytes); },
      job);
  file.commit();
}

void Index::serialise(const std::function<void(std::string_view)>& write,
                      const Resources* resources) const {
  Job job(state_->or_own(resources));
  knn::write_snapshot(*state_->snapshot(), names().get(), false, write, job);
}

Index Index::load(const std::filesystem::path& path, const Resources& resources) {
  Job job(resources);
  return Index(State::of(io::Container::map(path, knn::index_kind, job), resources));
}

Index Index::deserialise(std::string_view bytes, const Resources& resources) {
  const std::shared_ptr<void> copy = allocate_host(bytes.size());
  auto* start = static_cast<char*>(copy.get());
  std::ranges::copy(bytes, start);
  Index index(State::of(std::make_shared<io::Container>(copy, std::string_view(start, bytes.size()),
                                                        "the serialised bytes", knn::index_kind),
                        resources));
  index.verify();
  return index;
}

void Index::verify(const Resources* resources) const {
  if (!state_->file) return;
  Job job(state_->or_own(resources));
  job.begin("checking", static_cast<double>(state_->file->body().size()));
  state_->file->check_all(state_->file->body(), job);
  const auto snapshot = state_->snapshot();
  for (const knn::Piece& piece : snapshot->pieces) {
    static_cast<void>(piece.segment->labels());
    piece.segment->checked_items(job);
  }
}

int64_t Index::size() const { return state_->snapshot()->size(); }
int64_t Index::dimensions() const { return state_->snapshot()->columns; }
bool Index::is_sparse() const { return state_->snapshot()->sparse; }
Metric Index::metric() const { return state_->snapshot()->metric; }
ElementType Index::type() const { return state_->snapshot()->type; }
std::vector<int64_t> Index::ids() const { return state_->snapshot()->ids(); }
bool Index::contains(int64_t id) const { return state_->snapshot()->find(id).has_value(); }
std::shared_ptr<const Names> Index::names() const { return state_->names(); }
Device Index::device() const { return state_->residence.device(); }

size_t Index::code_bytes() const {
  size_t bytes = 0;
  const auto snapshot = state_->snapshot();
  for (const knn::Piece& piece : snapshot->pieces) {
    if (const knn::Preparation* preparation = piece.segment->preparation(device()))
      bytes += preparation->code_bytes;
  }
  return bytes;
}

}  // namespace ilk
