// Search. The package allocates the results, in the caller's own kind of array.
#include "ilk/search.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <utility>

#include "binding.hpp"

namespace ilk::python {
namespace {

template <class T>
using Table = nb::ndarray<T, nb::c_contig>;

SearchOutput output_of(const Table<double>& scores, const Table<std::int64_t>& ids,
                       std::int64_t entries) {
  if (std::cmp_not_equal(scores.size(), entries) || std::cmp_not_equal(ids.size(), entries)) {
    throw InputError("the arrays for the results have the wrong size");
  }
  return {.scores = scores.data(),
          .ids = ids.data(),
          .device = device_of(scores.device_type(), scores.device_id())};
}

void search_once(const InputArray& item_array, const InputArray& query_array, std::int64_t k,
                 const Table<double>& scores, const Table<std::int64_t>& ids,
                 std::string_view metric, const Resources& resources) {
  const MatrixView items = view_of(item_array, "items");
  const MatrixView queries = view_of(query_array, "queries");
  const SearchOutput output = output_of(scores, ids, queries.rows * result_columns(k, items.rows));
  const WithoutGil released;
  search(items, queries, k, output, {.metric = parse_metric(metric), .resources = resources});
}

/// Holds on to the tensor that the index borrows.
struct HeldIndex {
  InputArray borrowed;
  Index index;
};

void build_index(HeldIndex* self, const InputArray& array, std::string_view metric, bool copy,
                 const Resources& resources) {
  const MatrixView items = view_of(array, "items");
  const auto build = [&] {
    const WithoutGil released;
    return Index(items, {.metric = parse_metric(metric), .copy = copy, .resources = resources});
  };
  new (self) HeldIndex{.borrowed = copy ? InputArray() : array, .index = build()};
}

void search_index(const HeldIndex& self, const InputArray& query_array, std::int64_t k,
                  const Table<double>& scores, const Table<std::int64_t>& ids,
                  const Resources& resources) {
  const MatrixView queries = view_of(query_array, "queries");
  const SearchOutput output =
      output_of(scores, ids, queries.rows * result_columns(k, self.index.size()));
  const WithoutGil released;
  self.index.search(queries, k, output, resources);
}

}  // namespace

void bind_search(nb::module_& module) {
  using nb::literals::operator""_a;
  module.def("result_columns", result_columns);
  module.def("search", search_once, "items"_a, "queries"_a, "k"_a, "scores"_a.noconvert(),
             "ids"_a.noconvert(), "metric"_a, "resources"_a);
  nb::class_<HeldIndex>(module, "Index")
      .def("__init__", build_index)
      .def("search", search_index, "queries"_a, "k"_a, "scores"_a.noconvert(), "ids"_a.noconvert(),
           "resources"_a)
      .def("size", [](const HeldIndex& self) { return self.index.size(); })
      .def("dimensions", [](const HeldIndex& self) { return self.index.dimensions(); })
      .def("metric", [](const HeldIndex& self) { return to_string(self.index.metric()); })
      .def("device", [](const HeldIndex& self) { return to_string(self.index.device()); })
      .def("code_bytes", [](const HeldIndex& self) { return self.index.code_bytes(); });
}

}  // namespace ilk::python
