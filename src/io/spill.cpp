// Appends to an unlinked file, and reads it back in any order.
#include "io/spill.hpp"

#include <algorithm>

#include "core/rows.hpp"
#include "io/temporary.hpp"

namespace ilk::io {

Spill::Spill(ElementType type, int64_t columns, const Resources& resources)
    : type_(type), columns_(columns), file_(temporary_file(resources, job_)) {}

void Spill::append(const MatrixView& rows) {
  file_.write({static_cast<const char*>(rows.data), bytes_of(rows)});
  rows_ += rows.rows;
}

int64_t Spill::read(void* to, int64_t count) {
  count = std::min(count, rows_ - next_);
  read_at(to, next_, count);
  next_ += count;
  return count;
}

void Spill::read_at(void* to, int64_t first, int64_t count) const {
  const int64_t width = columns_ * static_cast<int64_t>(size_of(type_));
  const std::span bytes(static_cast<char*>(to), count * width);
  for (size_t done = 0; done < bytes.size();) {
    const size_t got = file_.read_some(bytes.subspan(done), (first * width) + done);
    if (got == 0) refuse_file(file_.name(), "read", EIO);
    done += got;
  }
}

}  // namespace ilk::io
