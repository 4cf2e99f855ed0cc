// Pulls batches from a Python iterator, on whichever thread the library reads from.
#include "batches.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "call.hpp"
#include "ilk/error.hpp"

namespace ilk::python {
namespace {

std::string_view text_of(nb::handle bytes) {
  const auto checked = nb::cast<nb::bytes>(bytes);
  return {checked.c_str(), checked.size()};
}

}  // namespace

BatchSource::BatchSource(nb::iterator batches, std::int64_t expected_rows, bool of_files)
    : batches_(std::move(batches)), expected_rows_(expected_rows), of_files_(of_files) {
  fetch();
  type_ = unread_.type;
  columns_ = unread_.columns;
}

void BatchSource::fetch() {
  const nb::object next = nb::steal(PyIter_Next(batches_.ptr()));
  if (!next.is_valid()) {
    if (PyErr_Occurred() != nullptr) throw nb::python_error();
    ended_ = true;
    return;
  }
  batch_ = nb::cast<InputArray>(next[0], false);
  unread_ = view_of(batch_, "a batch");
  if (const nb::object names = next[1]; !names.is_none()) {
    if (rows_read_ == 0) named_ = true;
    for (const nb::handle name : names) names_.push_back(text_of(name));
  }
  if (const nb::object origin = next[2]; !origin.is_none()) {
    const std::scoped_lock lock(origins_mutex_);
    origins_[rows_read_] = text_of(origin);
  }
}

std::int64_t BatchSource::read(void* to, std::int64_t count) {
  const std::size_t row_bytes = columns_ * size_of(type_);
  std::int64_t done = 0;
  while (done < count && !ended_) {
    if (cancelled_) throw Cancelled();
    if (unread_.rows == 0) {
      with_gil([&] { fetch(); });
      continue;
    }
    const std::int64_t rows = std::min(count - done, unread_.rows);
    std::memcpy(static_cast<char*>(to) + (done * row_bytes), unread_.data, rows * row_bytes);
    unread_ = unread_.slice(rows, unread_.rows - rows);
    done += rows;
    rows_read_ += rows;
  }
  return done;
}

std::optional<double> BatchSource::share_read() const {
  if (expected_rows_ == 0) return {};
  return static_cast<double>(rows_read_) / static_cast<double>(expected_rows_);
}

std::string BatchSource::locate(std::int64_t row) const {
  const std::scoped_lock lock(origins_mutex_);
  const auto after = origins_.upper_bound(row);
  if (after == origins_.begin()) return {};
  const auto& [first, origin] = *std::prev(after);
  return origin + ": row " + std::to_string(row - first);
}

}  // namespace ilk::python
