// Files that list items by id or by name: one list, or pairs of a query and an item.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "core/job.hpp"
#include "ilk/source.hpp"

namespace ilk::io {

/// What the entries of a list may stand for.
class Keys {
 public:
  /// With `names`, which must outlive it, entries are names. `exists` may be empty.
  explicit Keys(const Names* names = nullptr, std::function<bool(int64_t)> exists = {});

  [[nodiscard]] bool has_names() const { return names_ != nullptr; }
  [[nodiscard]] bool exists(int64_t id) const { return !exists_ || exists_(id); }
  /// Sets `ids` to those that exist. A name that repeats stands for all of its rows. Returns false
  /// where a number is expected and the entry is none.
  bool find(std::string_view entry, bool by_number, std::vector<int64_t>& ids) const;

 private:
  const Names* names_;
  std::function<bool(int64_t)> exists_;
  std::unordered_multimap<std::string_view, int64_t> rows_;
};

struct IdList {
  std::vector<int64_t> ids;  ///< in the order of the file
  bool per_query = false;
  std::vector<int64_t> queries;  ///< one for each id, if `per_query`
  /// Entries that stand for nothing are left out. The first of them, as `file:line: problem`.
  int64_t unknown = 0;
  std::string first_unknown;
};

/// `queries` is called only for a file of pairs; if it is empty, such a file is refused.
IdList read_id_list(const std::filesystem::path& path, const Keys& items,
                    const std::function<const Keys&()>& queries, Job& job);

}  // namespace ilk::io
