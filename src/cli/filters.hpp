// Turns the files of --allow and --exclude into a search's filter.
#pragma once

#include <list>
#include <optional>
#include <vector>

#include "cli/console.hpp"
#include "cli/input.hpp"
#include "ilk/search.hpp"
#include "io/id_list.hpp"

namespace ilk::cli {

/// The items and queries of a search. There are either items or an index; no queries is a
/// self-join.
struct Sides {
  std::optional<Index> index;
  std::optional<Input> items;
  std::optional<Input> queries;
};

/// Owns the lists that it hands out.
class ListFiles {
 public:
  /// With `by_number`, entries are ids even where the rows have names.
  ListFiles(Sides& sides, bool by_number, Console& console, Job& job)
      : sides_(sides), by_number_(by_number), console_(console), job_(job) {}

  /// Warns of entries that stand for nothing.
  std::optional<IdLists> read(const std::optional<fs::path>& path);

 private:
  const io::Keys& item_keys();
  const io::Keys& query_keys();
  io::Keys keys_of(Input& input);
  IdLists grouped(io::IdList& list);

  Sides& sides_;
  bool by_number_;
  Console& console_;
  Job& job_;
  std::shared_ptr<const Names> index_names_;
  std::optional<io::Keys> item_keys_;
  std::optional<io::Keys> query_keys_;
  std::list<std::vector<int64_t>> storage_;
};

}  // namespace ilk::cli
