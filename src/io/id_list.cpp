// Reads lists from text or npy. A text has the layout under which most of its entries are known.
#include "io/id_list.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

#include "ilk/results.hpp"
#include "io/array.hpp"
#include "io/cells.hpp"
#include "io/reader.hpp"
#include "io/records.hpp"

namespace ilk::io {
namespace {

using QueryKeys = std::function<const Keys&()>;

struct Layout {
  char separator = '\n';  ///< which no line holds, so that all of it is one cell
  std::optional<size_t> query{};
  size_t item = 0;
  bool header = false;
  bool by_number = false;
};

bool names_queries(std::string_view name) {
  return is_one_of(name, {"query", "query_id", "qid", "user", "user_id", "userid", "user id"});
}

bool names_items(std::string_view name) {
  return is_one_of(name, {"id", "ids", "item", "item_id", "itemid", "item id", "movie_id",
                          "movieid", "product_id", "name", "word"});
}

bool is_known(const Keys& keys, std::string_view entry) {
  std::vector<int64_t> ids;
  return keys.find(entry, false, ids) && (!keys.has_names() || !ids.empty());
}

std::optional<Layout> layout_by_header(std::span<const std::string_view> sample, const Keys& items,
                                       const Source& source) {
  for (const char separator : {'\t', ',', ';', ' '}) {
    const auto names = split(sample[0], separator);
    const size_t query = std::ranges::find_if(names, names_queries) - names.begin();
    const size_t item = std::ranges::find_if(names, names_items) - names.begin();
    if (query < names.size() && names.size() > 1) {
      const size_t column = item < names.size() ? item : (query + 1) % names.size();
      // ilk's own results have row numbers, whatever names follow them.
      const bool own = names.size() >= 4 && query == 0 && names[1] == "rank" && item == 2;
      if (own || !is_known(items, names[column]))
        return Layout{separator, query, column, true, own};
      continue;
    }
    // A table of items, perhaps with pandas' index before their ids.
    if (names.size() < 2 || separator == ' ' || item != (names[0].empty() ? 1 : 0) ||
        is_known(items, names[item])) {
      continue;
    }
    const auto row = split(sample.back(), separator);
    if (item == 0 && sample.size() > 1 && row.size() > 1 && is_known(items, row[1])) {
      source.refuse(
          fmt::format("the column {} may hold items too: head the columns 'query' and "
                      "'id' for pairs, or remove it for one list",
                      in_quotes(names[1])));
    }
    return Layout{.separator = separator, .item = item, .header = true};
  }
  return {};
}

Layout find_layout(std::span<const std::string_view> sample, const Keys& items,
                   const Source& source) {
  if (sample.empty()) return {};
  if (const auto layout = layout_by_header(sample, items, source)) return *layout;
  // MovieLens writes `1::1193::5`.
  const std::array<Layout, 6> layouts{
      {{}, {'\t', 0, 1}, {',', 0, 1}, {';', 0, 1}, {' ', 0, 1}, {':', 0, 2}}};
  return *std::ranges::max_element(layouts, {}, [&](const Layout& layout) {
    return std::ranges::count_if(sample, [&](std::string_view line) {
      const auto cells = split(line, layout.separator);
      return cells.size() > layout.item && is_known(items, cells[layout.item]);
    });
  });
}

class ListReader {
 public:
  ListReader(Source& source, const Keys& items, const QueryKeys& queries)
      : source_(source), items_(items), get_queries_(queries) {}

  IdList read() {
    if (source_.peek(npy_magic.size()).starts_with(npy_magic)) {
      read_array();
    } else {
      read_text();
    }
    return std::move(list_);
  }

 private:
  void expect_pairs() {
    if (!get_queries_) source_.refuse("expected one id on each line, found several");
    list_.per_query = true;
    queries_ = &get_queries_();
  }

  void read_array() {
    const IntegerArray array = read_integers(source_);
    if (array.rows) expect_pairs();
    for (size_t at = 0; at < array.values.size(); ++at) {
      const int64_t id = array.values[at];
      const int64_t query =
          array.rows ? static_cast<int64_t>(at / (array.values.size() / *array.rows)) : 0;
      if (id == no_id && get_queries_) continue;
      if (!items_.exists(id) || (array.rows && !queries_->exists(query))) {
        note_unknown([&] {
          return items_.exists(id) ? fmt::format("{}: there is no query {}", source_.name(), query)
                                   : fmt::format("{}: there is no item {}", source_.name(), id);
        });
        continue;
      }
      list_.ids.push_back(id);
      if (array.rows) list_.queries.push_back(query);
    }
  }

  void read_text() {
    auto sample = peek_lines(source_, 200);
    if (std::ranges::any_of(source_.peek(1).substr(0, 8), is_control)) {
      source_.refuse("this is neither UTF-8 text nor npy");
    }
    std::erase_if(sample, [&](auto line) { return is_comment(line) && !is_known(items_, line); });
    layout_ = find_layout(sample, items_, source_);
    if (layout_.query && sample.size() == 1 && !layout_.header) check_not_one_list(sample[0]);
    if (layout_.query) expect_pairs();
    // A lone name may start with a quote that nothing closes.
    if (layout_.separator != '\n') {
      Records records(source_);
      while (const auto line = records.next()) add_line(*line, records.number(), records.lines());
    } else {
      Lines lines(source_);
      while (const auto line = lines.next()) add_line(*line, lines.number(), lines);
    }
    if (list_.ids.empty() && list_.unknown > 0 && unknown_name_) {
      throw InputError(list_.first_unknown +
                       ", nor is any other line known: if these are row numbers, give --by-number");
    }
  }

  void check_not_one_list(std::string_view line) const {
    const auto cells = split(line, layout_.separator);
    if (cells.size() <= 2 ||
        !std::ranges::all_of(cells, [&](auto cell) { return is_known(items_, cell); }))
      return;
    source_.refuse(
        fmt::format("{} may be one list, or a query, an item and more: give each id a "
                    "line of its own, or add the header 'query id'",
                    in_quotes(line)));
  }

  void add_line(std::string_view line, int64_t number, const Lines& lines) {
    if (line.find_first_not_of(" \t") == std::string_view::npos) return;
    std::string_view query;
    std::string_view item;
    size_t width = 0;
    for (Cells cells(line, layout_.separator); !cells.done(); ++width) {
      if (width == layout_.query) {
        query = cells.next_text(query_text_);
      } else if (width == layout_.item) {
        item = cells.next_text(item_text_);
      } else if (cells.next().empty() && cells.done()) {
        break;
      }
    }
    const bool item_read = items_.find(item, layout_.by_number, item_ids_);
    const bool query_read =
        queries_ == nullptr || queries_->find(query, layout_.by_number, query_ids_);
    const bool known = !item_ids_.empty() && !query_ids_.empty();
    if (!known && (is_comment(line) || (is_blank(line) && !is_known(items_, line)))) return;
    if (std::exchange(first_, false) &&
        (layout_.header || (!known && (names_items(item) || names_labels(item) ||
                                       (!item_read && !resembles_number(item)))))) {
      layout_.header = true;
      return;
    }
    if (layout_.query && !layout_.header && width != width_.value_or(width)) {
      lines.refuse(number,
                   "this line has another number of cells than the one before: give one "
                   "query and one item on each line");
    }
    width_ = width;
    if (!item_read || !query_read) {
      lines.refuse(number, fmt::format("expected the number of {}, found {}",
                                       item_read ? "a query" : "an item",
                                       in_quotes(item_read ? query : item)));
    }
    if (!known && item != "-1") {
      const bool by_item = item_ids_.empty();
      const Keys& keys = by_item || queries_ == nullptr ? items_ : *queries_;
      unknown_name_ |= !layout_.by_number && keys.has_names();
      note_unknown([&] {
        return fmt::format("{}:{}: there is no {} {}", source_.name(), number,
                           by_item ? "item" : "query", in_quotes(by_item ? item : query));
      });
    }
    for (const int64_t row : query_ids_) {
      list_.ids.insert(list_.ids.end(), item_ids_.begin(), item_ids_.end());
      if (list_.per_query) list_.queries.resize(list_.ids.size(), row);
    }
  }

  template <class Describe>
  void note_unknown(Describe describe) {
    if (list_.unknown++ == 0) list_.first_unknown = describe();
  }

  Source& source_;
  const Keys& items_;
  const QueryKeys& get_queries_;
  const Keys* queries_ = nullptr;
  Layout layout_;
  IdList list_;
  bool first_ = true;
  bool unknown_name_ = false;
  std::optional<size_t> width_;  ///< of the line before
  std::string query_text_;
  std::string item_text_;
  std::vector<int64_t> query_ids_{0};
  std::vector<int64_t> item_ids_;
};

}  // namespace

Keys::Keys(const Names* names, std::function<bool(int64_t)> exists)
    : names_(names), exists_(std::move(exists)) {
  if (names == nullptr) return;
  rows_.reserve(names->size());
  for (int64_t row = 0; row < names->size(); ++row) rows_.emplace((*names)[row], row);
}

bool Keys::find(std::string_view entry, bool by_number, std::vector<int64_t>& ids) const {
  ids.clear();
  const bool by_name = has_names() && !by_number;
  if (by_name) {
    const auto [first, last] = rows_.equal_range(entry);
    for (auto row = first; row != last; ++row) {
      if (exists(row->second)) ids.push_back(row->second);
    }
    if (first != last) return true;
  }
  int64_t id = 0;
  const auto [end, error] = std::from_chars(entry.data(), entry.data() + entry.size(), id);
  if (error != std::errc{} || end != entry.data() + entry.size()) return by_name;
  // Rows that were added to an index later go by their ids.
  if ((!by_name || id >= names_->size()) && exists(id)) ids.push_back(id);
  return true;
}

IdList read_id_list(const std::filesystem::path& path, const Keys& items, const QueryKeys& queries,
                    Job& job) {
  Source source(path, job);
  source.unpack();
  job.begin("reading", static_cast<double>(source.bytes_left().value_or(0)));
  return ListReader(source, items, queries).read();
}

}  // namespace ilk::io
