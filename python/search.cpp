// Search: into arrays that the package has allocated in the caller's own kind, or through a sink.
#include "ilk/search.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>

#include <utility>

#include "binding.hpp"
#include "call.hpp"

namespace ilk::python {
namespace {

template <class T>
using Table = nb::ndarray<T, nb::c_contig>;

/// The ids, and the offsets of each query's unless all share them.
using HeldLists = std::optional<std::pair<IdArray, std::optional<HostIds>>>;

std::optional<IdLists> lists_of(const HeldLists& held) {
  if (!held) return {};
  const auto& [ids, offsets] = *held;
  return IdLists{.ids = {ids.data(), ids.size()},
                 .offsets = offsets ? span_of(*offsets) : std::span<const std::int64_t>(),
                 .device = device_of(ids.device_type(), ids.device_id())};
}

/// What is searched: an index, or rows with a metric.
class Items {
 public:
  Items(nb::handle given, std::string_view metric, const Settings& settings)
      : resources_(settings.resources) {
    if (nb::isinstance<HeldIndex>(given)) {
      index_ = &nb::inst_ptr<HeldIndex>(given)->index;
    } else {
      rows_ = HeldRows(given, "items");
      options_ = {.metric = parse_metric(metric), .resources = resources_};
    }
  }

  void search(const MatrixView& queries, const SearchOutput& output, const Filter& filter) const {
    if (index_ != nullptr) {
      index_->search(queries, output.columns, output, resources_, filter);
    } else {
      ilk::search(rows_.input().view, queries, output.columns, output, options_, filter);
    }
  }

  void search(const SearchRequest& request, const ResultSink& sink) const {
    if (index_ != nullptr) {
      index_->search(request, sink, resources_);
    } else {
      ilk::search(rows_.input(), request, sink, options_);
    }
  }

 private:
  const Resources& resources_;
  const Index* index_ = nullptr;
  HeldRows rows_;
  SearchOptions options_;
};

/// The arrays' own width is the k, so an index that grows meanwhile cannot overrun them.
void search_into(nb::handle given_items, std::string_view metric, nb::handle given_queries,
                 const HeldLists& allow, const HeldLists& exclude, const Table<double>& scores,
                 const Table<std::int64_t>& ids, const Settings& settings) {
  const Items items(given_items, metric, settings);
  const HeldRows queries(given_queries, "queries");
  const MatrixView& asked = queries.input().view;
  const std::size_t columns = scores.ndim() > 0 ? scores.shape(scores.ndim() - 1) : 0;
  if (scores.size() != asked.rows * columns || ids.size() != scores.size()) {
    throw InputError("the arrays for the results have the wrong size");
  }
  const SearchOutput output{.scores = scores.data(),
                            .ids = ids.data(),
                            .device = device_of(scores.device_type(), scores.device_id()),
                            .columns = static_cast<std::int64_t>(columns)};
  const Filter filter{.allow = lists_of(allow), .exclude = lists_of(exclude)};
  const Call call(settings);
  items.search(asked, output, filter);
}

nb::tuple to_python(SearchResult found) {
  const nb::tuple shape = nb::make_tuple(found.queries, found.k);
  return nb::make_tuple(to_numpy(std::move(found.scores)).attr("reshape")(shape),
                        to_numpy(std::move(found.ids)).attr("reshape")(shape));
}

nb::tuple to_python(RangeResult found) {
  return nb::make_tuple(to_numpy(std::move(found.queries)), to_numpy(std::move(found.ids)),
                        to_numpy(std::move(found.scores)));
}

/// Returns the whole result or, having given each batch to `on_batch` as a result, None.
template <class Result>
nb::object search_as(const Items& items, const SearchRequest& request, nb::handle on_batch,
                     const Settings& settings) {
  if (on_batch.is_none()) {
    Result found;
    run(settings, [&] { items.search(request, collect_into(found)); });
    return to_python(std::move(found));
  }
  {
    Call call(settings);
    items.search(request, [&](const ResultBatch& batch) {
      Result found;
      collect_into(found)(batch);
      with_gil([&] {
        call.hide_bar();
        on_batch(to_python(std::move(found)));
      });
    });
  }
  return nb::none();
}

nb::object search_any(nb::handle given_items, std::string_view metric, nb::handle given_queries,
                      const HeldLists& allow, const HeldLists& exclude,
                      std::optional<std::int64_t> k, std::optional<double> threshold, bool pairs,
                      nb::handle on_batch, const Settings& settings) {
  const Items items(given_items, metric, settings);
  SearchRequest request{.k = k,
                        .threshold = threshold,
                        .filter = {.allow = lists_of(allow), .exclude = lists_of(exclude)}};
  HeldRows queries;
  if (!given_queries.is_none()) {
    queries = HeldRows(given_queries, "queries");
    request.queries = queries.input();
  }
  return (pairs ? search_as<RangeResult> : search_as<SearchResult>)(items, request, on_batch,
                                                                    settings);
}

}  // namespace

void bind_search(nb::module_& module) {
  using nb::literals::operator""_a;
  module.def("search_into", search_into, "items"_a, "metric"_a, "queries"_a, "allow"_a.none(),
             "exclude"_a.none(), "scores"_a.noconvert(), "ids"_a.noconvert(), "settings"_a);
  module.def("search", search_any, "items"_a, "metric"_a, "queries"_a.none(), "allow"_a.none(),
             "exclude"_a.none(), "k"_a.none(), "threshold"_a.none(), "pairs"_a, "on_batch"_a.none(),
             "settings"_a);
}

}  // namespace ilk::python
