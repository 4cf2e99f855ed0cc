// Reads an input ahead only where a list needs its names or its number of rows.
#include "cli/filters.hpp"

#include <algorithm>
#include <numeric>

namespace ilk::cli {

io::Keys ListFiles::keys_of(Input& input) {
  const bool by_name = input.names() != nullptr && !by_number_;
  if (by_name) input.survey(job_);
  return io::Keys(by_name ? input.names() : nullptr, [&input](int64_t row) {
    return row >= 0 && row < input.known_rows().value_or(row + 1);
  });
}

const io::Keys& ListFiles::item_keys() {
  if (item_keys_) return *item_keys_;
  if (!sides_.index) return item_keys_.emplace(keys_of(*sides_.items));
  if (!by_number_) index_names_ = sides_.index->names();
  return item_keys_.emplace(index_names_.get(),
                            [this](int64_t id) { return sides_.index->contains(id); });
}

const io::Keys& ListFiles::query_keys() {
  if (!sides_.queries) {
    if (sides_.items) sides_.items->survey(job_);
    return item_keys();
  }
  sides_.queries->survey(job_);
  return query_keys_ ? *query_keys_ : query_keys_.emplace(keys_of(*sides_.queries));
}

IdLists ListFiles::grouped(io::IdList& list) {
  int64_t queries = 0;
  if (sides_.queries || sides_.items) {
    queries = (sides_.queries ? sides_.queries : sides_.items)->count();
  } else {
    // The self-join of an index takes its queries in the order of their ids.
    const std::vector<int64_t> order = sides_.index->ids();
    for (int64_t& query : list.queries)
      query = std::ranges::lower_bound(order, query) - order.begin();
    queries = std::ssize(order);
  }
  auto& offsets = storage_.emplace_back(queries + 1);
  for (const int64_t query : list.queries) ++offsets[query];
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
  auto& ids = storage_.emplace_back(list.ids.size());
  for (size_t at = 0; at < ids.size(); ++at) ids[--offsets[list.queries[at]]] = list.ids[at];
  return {.ids = ids, .offsets = offsets};
}

std::optional<IdLists> ListFiles::read(const std::optional<fs::path>& path) {
  if (!path) return {};
  io::IdList list = io::read_id_list(
      *path, item_keys(), [this]() -> const io::Keys& { return query_keys(); }, job_);
  if (list.unknown > 0) {
    console_.warn(fmt::format("{}; passing over {}", list.first_unknown,
                              counted(list.unknown, "such entry", "such entries")));
  }
  if (list.per_query) return grouped(list);
  return IdLists{.ids = storage_.emplace_back(std::move(list.ids))};
}

}  // namespace ilk::cli
