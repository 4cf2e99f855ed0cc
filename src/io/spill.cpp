// Appends to an unlinked file, and reads it back in any order.
#include "io/spill.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "core/rows.hpp"

namespace ilk::io {
namespace {

std::string folder_for(const Resources& resources) {
  if (!resources.temp_dir.empty()) return resources.temp_dir;
  const char* named = std::getenv("TMPDIR");  // NOLINT(concurrency-mt-unsafe)
  return named != nullptr && *named != '\0' ? named : "/tmp";
}

std::string name_in(const std::string& folder) { return "a temporary file in " + folder; }

int open_unlinked(const std::string& folder) {
  std::string path = folder + "/ilk-XXXXXX";
  const int number = mkostemp(path.data(), O_CLOEXEC);
  if (number < 0) refuse_file(name_in(folder), "create");
  static_cast<void>(unlink(path.c_str()));
  return number;
}

}  // namespace

Spill::Spill(ElementType type, int64_t columns, const Resources& resources)
    : type_(type),
      columns_(columns),
      folder_(folder_for(resources)),
      file_(open_unlinked(folder_), name_in(folder_), job_) {}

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
    if (got == 0) refuse_file(name_in(folder_), "read", EIO);
    done += got;
  }
}

}  // namespace ilk::io
