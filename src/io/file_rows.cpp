// The rows of one or many files as one source, with few of the files open at a time.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <mutex>
#include <vector>

#include "core/buffer.hpp"
#include "core/elements.hpp"
#include "io/format.hpp"
#include "io/reader.hpp"
#include "io/sparse_rows.hpp"

namespace ilk {
namespace io {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

struct OpenFile {
  OpenFile(const fs::path& path, const LoadOptions& options, Job& job, Names& names)
      : source(path, job), reader(open_reader(source, path, options, names)) {}

  Source source;
  std::unique_ptr<RowSource> reader;
};

/// What is kept of a file while it is closed.
struct Part {
  fs::path path;
  FileStatus status;
  ElementType type;
  int64_t columns;
  bool named;
  bool sparse;
  bool open_width;
  std::optional<int64_t> rows;
  std::shared_ptr<OpenFile> pinned;  ///< a pipe cannot be opened twice

  [[nodiscard]] bool is_empty() const { return (columns == 0 && !sparse) || rows == 0; }
};

bool is_unchanged(const FileStatus& a, const FileStatus& b) {
  return a.st_dev == b.st_dev && a.st_ino == b.st_ino && a.st_size == b.st_size &&
         a.st_mtim.tv_sec == b.st_mtim.tv_sec && a.st_mtim.tv_nsec == b.st_mtim.tv_nsec;
}

/// 0 unless all are regular files.
double bytes_in(std::span<const fs::path> paths) {
  double bytes = 0;
  for (const fs::path& path : paths) {
    std::error_code error;
    bytes += static_cast<double>(fs::file_size(path, error));
    if (error || path == "-") return 0;
  }
  return bytes;
}

/// Throws unless the rows of both files can be those of one matrix.
void check_alike(const Part& part, const Part& model) {
  const auto name_of = [&](bool is_part) { return input_name((is_part ? part : model).path); };
  if (part.columns != model.columns && !(part.open_width && part.columns < model.columns)) {
    throw InputError(fmt::format("{}: its rows have {} {}, but those of {} have {}", name_of(true),
                                 part.columns, part.sparse ? "columns" : "values", name_of(false),
                                 model.columns));
  }
  if (part.named != model.named) {
    throw InputError(fmt::format(
        "{}: its rows have names, but those of {} have none: give names in every file or in none",
        name_of(part.named), name_of(!part.named)));
  }
}

class FileRows final : public RowSource {
 public:
  FileRows(std::span<const fs::path> paths, const LoadOptions& options)
      : options_(options), job_(options_.resources) {
    // The job that reads these rows reports its own progress. This one speaks up only while it
    // keeps that job waiting, so that the callback can still cancel.
    if (options.resources.progress) {
      options_.resources.progress = [this,
                                     report = options.resources.progress](const Progress& now) {
        if (Clock::now() >= quiet_until_.load()) report(now);
      };
    }
    job_.begin("reading", options.resources.progress ? bytes_in(paths) : 0);
    for (const fs::path& path : paths) add(path, paths.size() == 1);
    check_kinds();
    settle_shape();
    if (sparse_ || joined_) settle_sparse();
    job_.begin("reading", 0);
    quiet_until_ = Clock::time_point::max();
  }

  [[nodiscard]] ElementType type() const override { return type_; }
  [[nodiscard]] int64_t columns() const override { return columns_; }
  [[nodiscard]] std::optional<int64_t> rows() const override { return rows_; }
  [[nodiscard]] const Names* names() const override { return named_ ? &names_ : nullptr; }
  [[nodiscard]] const Matrix* sparse_rows() const override { return sparse_ ? &*sparse_ : nullptr; }
  void cancel() override { job_.cancel(); }

  int64_t read(void* to, int64_t count) override {
    if (sparse_) return sparse_source(*sparse_)->read(to, count);
    quiet_until_ = Clock::now() + std::chrono::milliseconds(250);
    int64_t done = 0;
    while (done < count && current_ < parts_.size()) {
      job_.advance();
      if (!reading_) reading_ = opened(current_);
      const int64_t found = converted(*reading_->reader, row_at(to, done), count - done,
                                      [&](void* into, int64_t, int64_t wanted) {
                                        return reading_->reader->read(into, wanted);
                                      });
      done += found;
      row_ += found;
      if (done < count) finish_part();
    }
    return done;
  }

  [[nodiscard]] std::optional<double> share_read() const override {
    if (!total_bytes_) return {};
    if (current_ == parts_.size() || *total_bytes_ == 0) return 1;
    double bytes = 0;
    if (const Part& part = parts_[current_]; part.rows > 0) {
      bytes = static_cast<double>(part.status.st_size) *
              static_cast<double>(row_ - starts_[current_]) / static_cast<double>(*part.rows);
    } else if (reading_) {
      bytes = static_cast<double>(reading_->source.offset());
    }
    return std::min((static_cast<double>(finished_bytes_) + bytes) / *total_bytes_, 1.0);
  }

  void read_at(void* to, int64_t first, int64_t count) const override {
    if (!rows_ || first < 0 || count < 0 || first > *rows_ - count) {
      throw InputError(fmt::format("{}: cannot read {} rows from row {}",
                                   input_name(parts_[0].path), count, first));
    }
    for (int64_t done = 0; done < count;) {
      const size_t part = part_of(first + done);
      const int64_t start = first + done - starts_[part];
      const auto file = opened(part);
      done += converted(*file->reader, row_at(to, done),
                        std::min(count - done, *parts_[part].rows - start),
                        [&](void* into, int64_t skipped, int64_t wanted) {
                          file->reader->read_at(into, start + skipped, wanted);
                          return wanted;
                        });
    }
  }

  [[nodiscard]] std::string locate(int64_t row) const override {
    const std::scoped_lock lock(mutex_);
    const size_t part = part_of(std::max<int64_t>(row, 0));
    return fmt::format("{}: row {}", input_name(parts_[part].path), row - starts_[part]);
  }

 private:
  struct Slot {
    size_t part = 0;
    std::shared_ptr<OpenFile> file;
  };

  void add(const fs::path& path, bool alone) {
    const auto file = std::make_shared<OpenFile>(path, options_, job_, names_);
    const RowSource& reader = *file->reader;
    const FileStatus& status = file->source.status();
    const bool regular = S_ISREG(status.st_mode);
    const Matrix* sparse = reader.sparse_rows();
    if (sparse != nullptr) keep_sparse(*sparse, alone);
    if (sparse == nullptr && parts_.size() < slots_.size())
      slots_.at(parts_.size()) = {parts_.size(), file};
    parts_.push_back({.path = path,
                      .status = status,
                      .type = reader.type(),
                      .columns = reader.columns(),
                      .named = reader.names() != nullptr,
                      .sparse = sparse != nullptr,
                      .open_width = sparse != nullptr && sparse->view().open_width,
                      .rows = sparse != nullptr ? sparse->rows() : reader.rows(),
                      .pinned = sparse != nullptr || (regular && path != "-") ? nullptr : file});
    if (!regular) total_bytes_.reset();
    if (total_bytes_) *total_bytes_ += static_cast<double>(status.st_size);
  }

  void keep_sparse(const Matrix& rows, bool alone) {
    if (alone) {
      sparse_ = rows;
      return;
    }
    if (!joined_) joined_.emplace(rows.type(), job_);
    joined_->append(rows);
  }

  /// An empty file goes with either kind.
  void check_kinds() {
    const auto sparse = std::ranges::find(parts_, true, &Part::sparse);
    if (sparse == parts_.end()) return;
    for (Part& part : parts_) {
      if (part.sparse) continue;
      if (!part.is_empty()) {
        throw InputError(fmt::format(
            "{}: its rows are sparse, but those of {} are dense: give files of one kind",
            input_name(sparse->path), input_name(part.path)));
      }
      part.rows = 0;
      part.open_width = true;
    }
  }

  void settle_sparse() {
    if (joined_) {
      sparse_ = joined_->finish(*rows_, columns_, std::ranges::all_of(parts_, &Part::open_width));
    }
    type_ = sparse_->type();
    rows_.reset();
  }

  void settle_shape() {
    auto model = std::ranges::find(parts_, false, &Part::is_empty);
    if (model == parts_.end()) model = std::ranges::max_element(parts_, {}, &Part::columns);
    // Rows of open width take that of the others.
    for (auto part = model; part != parts_.end() && model->open_width; ++part) {
      if (!part->is_empty() && (!part->open_width || part->columns > model->columns)) model = part;
    }
    type_ = model->type;
    columns_ = model->columns;
    named_ = model->named;
    for (const Part& part : parts_) {
      if (part.is_empty()) continue;
      check_alike(part, *model);
      type_ = common_type(type_, part.type);
    }
    if (!std::ranges::all_of(parts_, [](const Part& part) { return part.rows.has_value(); }))
      return;
    for (const Part& part : parts_) starts_.push_back(starts_.back() + *part.rows);
    rows_ = starts_.back();
    starts_.pop_back();
  }

  [[nodiscard]] size_t part_of(int64_t row) const {
    return std::ranges::upper_bound(starts_, row) - starts_.begin() - 1;
  }

  [[nodiscard]] char* row_at(void* rows, int64_t row) const {
    return static_cast<char*>(rows) + (row * columns_ * size_of(type_));
  }

  std::shared_ptr<OpenFile> opened(size_t index) const {
    const Part& part = parts_[index];
    if (part.pinned) return part.pinned;
    Slot& slot = slots_.at(index % slots_.size());
    if (const std::scoped_lock lock(mutex_); slot.file && slot.part == index) return slot.file;
    auto file = std::make_shared<OpenFile>(part.path, options_, job_, names_);
    const RowSource& reader = *file->reader;
    if (!is_unchanged(file->source.status(), part.status) || reader.type() != part.type ||
        reader.columns() != part.columns || reader.rows() != part.rows) {
      file->source.refuse("the file changed while it was being read");
    }
    const std::scoped_lock lock(mutex_);
    slot = {index, file};
    return file;
  }

  void finish_part() {
    const std::scoped_lock lock(mutex_);
    reading_.reset();
    if (Slot& slot = slots_.at(current_ % slots_.size()); slot.part == current_) slot = {};
    finished_bytes_ += parts_[current_].status.st_size;
    if (++current_ < parts_.size() && !rows_) starts_.push_back(row_);
  }

  /// Fills `to` through `take(into, rows so far, rows wanted)`, which writes the reader's own type.
  template <class Take>
  int64_t converted(const RowSource& reader, void* to, int64_t count, Take take) const {
    if (reader.type() == type_ || reader.columns() != columns_) return take(to, 0, count);
    const int64_t piece =
        std::max<int64_t>((int64_t{16} << 10) / std::max<int64_t>(columns_, 1), 1);
    const Buffer<double> stored(piece * columns_);
    int64_t done = 0;
    for (int64_t found = piece; found == piece && done < count; done += found) {
      found = take(stored.data(), done, std::min(piece, count - done));
      convert(row_at(to, done), type_, stored.data(), reader.type(), found * columns_);
    }
    return done;
  }

  LoadOptions options_;
  std::atomic<Clock::time_point> quiet_until_{};
  mutable Job job_;
  mutable Names names_;  ///< only `read` adds to them
  std::vector<Part> parts_;
  ElementType type_ = ElementType::float32;
  int64_t columns_ = 0;
  bool named_ = false;
  std::optional<int64_t> rows_;
  std::optional<double> total_bytes_ = 0;
  std::optional<Matrix> sparse_;        ///< all the rows, if they are sparse
  std::optional<SparseArrays> joined_;  ///< those of several files, while they are read

  mutable std::mutex mutex_;  ///< for the slots, and for the starts while they grow
  mutable std::array<Slot, 32> slots_;
  std::vector<int64_t> starts_{0};  ///< the first row of each part, as far as that is known

  std::shared_ptr<OpenFile> reading_;
  size_t current_ = 0;
  int64_t row_ = 0;
  int64_t finished_bytes_ = 0;
};

}  // namespace
}  // namespace io

std::unique_ptr<RowSource> open_rows(std::span<const std::filesystem::path> paths,
                                     const LoadOptions& options) {
  if (paths.empty()) throw InputError("there are no files to read");
  if (std::ranges::count(paths, "-") > 1) throw InputError("standard input can be read only once");
  if (options.text_type) io::check_text_type(*options.text_type);
  io::check_columns(options.columns);
  return std::make_unique<io::FileRows>(paths, options);
}

}  // namespace ilk
