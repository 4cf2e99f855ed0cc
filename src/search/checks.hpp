// The checks on a search's arguments, and their messages.
#pragma once

#include <string>
#include <string_view>

#include "core/job.hpp"
#include "core/rows.hpp"
#include "ilk/search.hpp"
#include "search/filter.hpp"

namespace ilk::knn {

/// Checks the shape of "items" or "queries", and spells out their device. The result borrows them,
/// unless they are sparse and need tidying.
Matrix checked_rows(const MatrixView& rows, std::string_view name, Job& job);
/// The rows that a source has in memory or, for any other, a view with no rows.
MatrixView view_of(const RowInput& rows);
void check_dimensions(const RowSet& items, const RowSet& others, std::string_view name = "queries");
void check_request(const SearchRequest& request);

/// A job has one stream, which belongs to one GPU.
void check_same_gpu(Device place, std::string_view name, Device runner);

/// A row that cannot be scored.
class BadRow : public InputError {
 public:
  BadRow(std::string_view name, int64_t row, std::string problem);
  /// If the row is one of these, throws the error that names it as their source does.
  void locate_in(const RowInput& rows, std::string_view name) const;

 private:
  std::string name_;
  int64_t row_;
  std::string problem_;
};

/// Throws the first `BadRow`, by its label. This is slow: engines detect, and this names.
void check_values(const RowSet& rows, std::string_view name, Labels labels, Job& job);

}  // namespace ilk::knn
