// LIBSVM and SVMlight: `label qid:1 feature:value ... # comment` on each line.
#include <fmt/format.h>

#include <vector>

#include "io/cells.hpp"
#include "io/fields.hpp"
#include "io/reader.hpp"
#include "io/sparse_rows.hpp"

namespace ilk::io {
namespace {

constexpr auto npos = std::string_view::npos;

/// Whether a label is a number, several between commas, or absent.
bool is_numeric(std::string_view label) {
  for (Cells cells(label, ','); !cells.done();) {
    if (!is_number(cells.next())) return false;
  }
  return true;
}

/// Empty where the row starts with a feature. Several labels may have spaces after their commas.
std::string_view take_label(Fields& fields) {
  const std::string_view first = fields.peek();
  std::string_view label;
  for (std::string_view field = first; field.find(':') == npos; field = fields.peek()) {
    fields.skip(field.size());
    label = {first.begin(), field.end()};
    if (!field.ends_with(',') || !fields.more()) break;
  }
  return label;
}

bool is_query(std::string_view field) { return is_one_of(field.substr(0, 4), {"qid:"}); }

/// What the first lines of a file look like.
struct Sample {
  bool word_labels = false;  ///< the first row has features, and a label that is no number
  bool convinces = false;    ///< that this is LIBSVM
};

/// How many features a row has after its label, or nothing if it is no such row.
std::optional<int64_t> count_features(Fields& fields) {
  int64_t count = 0;
  for (; fields.more(); fields.take()) {
    if (is_query(fields.peek())) continue;
    if (!fields.take_key() || !fields.more() || fields.peek().find_first_of(",;|:") != npos)
      return {};
    ++count;
  }
  return count;
}

// A time of day looks like a feature, so a title or a column of a table must not be taken for one.
Sample sample_of(Source& source) {
  Sample sample;
  int64_t rows = 0;
  int64_t with_features = 0;
  bool all_numeric = true;
  for (const std::string_view line : peek_lines(source, 100)) {
    Fields fields(line, '#');
    if (!fields.next_row()) continue;
    const std::string_view label = take_label(fields);
    const bool numeric = is_numeric(label);
    const auto features = count_features(fields);
    const bool fits =
        features && (numeric || (*features > 0 && label.find_first_of(",;|") == npos));
    if (++rows == 1) {
      sample.word_labels = !numeric && features > 0;
      if (!fits) return sample;
    }
    with_features += fits && *features > 0 ? 1 : 0;
    all_numeric &= fits && numeric;
  }
  sample.convinces = with_features > 0 && (all_numeric || 2 * with_features > rows);
  return sample;
}

struct Rows {
  SparseArrays arrays;
  Names& names;
  int64_t fixed_columns;  ///< or 0
  bool word_labels;
  int64_t count = 0;
  int64_t columns = 0;
};

template <class T>
class RowPiece final : public Piece {
 public:
  explicit RowPiece(Rows& kept) : kept_(kept) {}

  void parse(Fields& fields) override {
    labels_.clear();
    ends_.clear();
    indices_.clear();
    values_.clear();
    while (fields.next_row()) {
      const std::string_view label = labels_.emplace_back(take_label(fields));
      if (!fields.more() && !kept_.word_labels && !is_numeric(label)) {
        throw InputError(
            fmt::format("expected a label and features, found {}: start a title or a note with #",
                        in_quotes(label)));
      }
      parse_features(fields);
      ends_.push_back(std::ssize(indices_));
    }
  }

  bool keep() override {
    SparseArrays& arrays = kept_.arrays;
    const int64_t before = arrays.offsets.all<int64_t>().back();
    for (int64_t& end : ends_) end += before;
    arrays.offsets.append(ends_);
    arrays.indices.append(indices_);
    arrays.values->append(values_);
    for (const std::string_view label : labels_) kept_.names.push_back(label);
    kept_.count += std::ssize(ends_);
    kept_.columns = std::max(kept_.columns, columns_);
    return true;
  }

 private:
  void parse_features(Fields& fields) {
    const int64_t width = kept_.fixed_columns > 0 ? kept_.fixed_columns : max_sparse_columns;
    while (fields.more()) {
      if (const auto feature = fields.take_key()) {
        if (*feature >= width) refuse_feature(*feature);
        columns_ = std::max(columns_, *feature + 1);
        indices_.push_back(static_cast<std::int32_t>(*feature));
        fields.more();
        values_.push_back(fields.take_number<T>());
      } else if (is_query(fields.peek())) {
        fields.take();
      } else {
        throw InputError(
            fmt::format("expected a feature's number and its value, such as 3:0.5, found {}{}",
                        in_quotes(fields.peek()),
                        fields.peek().find(':') == npos ? ": start a title or a note with #" : ""));
      }
    }
  }

  [[noreturn]] void refuse_feature(int64_t feature) const {
    if (kept_.fixed_columns == 0) {
      throw InputError(
          fmt::format("feature {} is beyond the last that ilk takes, {}: renumber them", feature,
                      max_sparse_columns - 1));
    }
    throw InputError(
        fmt::format("feature {} does not fit in {} columns, which count from 0: give {} or more",
                    feature, kept_.fixed_columns, feature + 1));
  }

  Rows& kept_;
  std::vector<std::string_view> labels_;
  std::vector<int64_t> ends_;
  std::vector<std::int32_t> indices_;
  std::vector<T> values_;
  int64_t columns_ = 0;
};

}  // namespace

bool is_libsvm(Source& source) { return sample_of(source).convinces; }

std::unique_ptr<RowSource> open_libsvm(Source& source, ElementType text_type, int64_t columns,
                                       Names& names) {
  Rows rows{.arrays = {text_type, source.job()},
            .names = names,
            .fixed_columns = columns,
            .word_labels = sample_of(source).word_labels};
  const int64_t earlier_names = names.size();
  const size_t earlier_bytes = names.bytes.size();
  Lines lines(source);
  read_pieces(lines, '#', [&] {
    return with_real(text_type, [&]<class T>(T) -> std::unique_ptr<Piece> {
      return std::make_unique<RowPiece<T>>(rows);
    });
  });
  if (rows.columns == 0 && names.bytes.find(',', earlier_bytes) != npos) {
    source.refuse(
        "no line has a feature such as 3:0.5: if this is a table, name its format as csv");
  }
  const bool labelled = names.bytes.size() > earlier_bytes;
  if (!labelled) names.ends.resize(earlier_names);
  return sparse_source(
      rows.arrays.finish(rows.count, std::max(columns, rows.columns), columns == 0),
      labelled ? &names : nullptr);
}

}  // namespace ilk::io
