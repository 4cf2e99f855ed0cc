// Temporary file, fsync, rename.
#include "io/output_file.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <chrono>
#include <random>
#include <thread>

#include "ilk/error.hpp"
#include "io/cells.hpp"
#include "io/source.hpp"

namespace ilk::io {
namespace {

namespace fs = std::filesystem;

/// The open descriptor that a path such as /dev/fd/1 stands for.
std::optional<int64_t> descriptor_named(const fs::path& path) {
  if (path == "-") return STDOUT_FILENO;
  std::error_code ignored;
  if (!fs::equivalent(path.parent_path(), "/proc/self/fd", ignored)) return {};
  return parse_count(path.filename().string());
}

// Unlike fs::canonical, this reaches a target that does not exist yet, and stops at a descriptor:
// replacing the file behind /dev/stdout would undo the shell's `>>`.
fs::path follow_links(fs::path path) {
  constexpr int most_links = 40;
  const fs::path given = path;
  for (int links = 0; !descriptor_named(path); ++links) {
    std::error_code no_link;
    const fs::path target = fs::read_symlink(path, no_link);
    if (no_link) break;
    if (links == most_links) refuse_file(given.string(), "open", ELOOP);
    path = path.parent_path() / target;
  }
  return path;
}

std::optional<FileStatus> status_of(const fs::path& path, int standard_stream) {
  FileStatus status{};
  if ((path == "-" ? fstat(standard_stream, &status) : stat(path.c_str(), &status)) != 0) return {};
  return status;
}

// A blocking open would wait for a FIFO's reader where nothing can cancel it.
int open_in_place(const fs::path& path, bool fifo, Job& job) {
  while (true) {
    const int number = open(path.c_str(), O_WRONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (number >= 0 || !fifo || errno != ENXIO) return number;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    job.advance();
  }
}

}  // namespace

OutputFile::Temporary::~Temporary() {
  if (!path.empty()) static_cast<void>(unlink(path.c_str()));
}

OutputFile::OutputFile(const fs::path& path, std::span<const fs::path> inputs, Job& job)
    : name_(path == "-" ? "standard output" : path.string()),
      job_(job),
      target_(follow_links(path)),
      file_(open_target(inputs), name_, job) {}

int OutputFile::open_target(std::span<const fs::path> inputs) {
  if (target_.empty()) refuse_file("''", "create", ENOENT);
  const auto existing = status_of(target_, STDOUT_FILENO);
  if (!existing && errno != ENOENT) refuse_file(name_, "open");
  const bool regular = existing && S_ISREG(existing->st_mode);
  for (const fs::path& input : inputs) {
    const auto status = status_of(input, STDIN_FILENO);
    if (regular && status && status->st_dev == existing->st_dev &&
        status->st_ino == existing->st_ino) {
      throw InputError(fmt::format("{}: this would overwrite the input {}: choose another output",
                                   name_, input_name(input)));
    }
  }
  if (const auto number = descriptor_named(target_)) {
    return fcntl(static_cast<int>(*number), F_DUPFD_CLOEXEC, 0);
  }
  if (existing && !regular) return open_in_place(target_, S_ISFIFO(existing->st_mode), job_);
  if (existing) {
    // Renaming needs only the folder's permission, but a read-only file is meant to stay.
    if (access(target_.c_str(), W_OK) != 0) refuse_file(name_, "write");
    mode_ = existing->st_mode & 07777;
  }
  std::random_device random;
  fs::path path = target_.parent_path() / fmt::format(".ilk-{:08x}{:08x}.tmp", random(), random());
  const int number =
      open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode_.value_or(0666));
  if (number < 0) refuse_file(name_, "create");
  temporary_.path = std::move(path);
  return number;
}

bool OutputFile::has_same_target(const OutputFile& other) const {
  std::error_code missing;
  return can_rewrite() && other.can_rewrite() && target_.filename() == other.target_.filename() &&
         fs::equivalent(fs::absolute(target_).parent_path(),
                        fs::absolute(other.target_).parent_path(), missing);
}

void OutputFile::rewrite_start(std::string_view bytes) {
  if (lseek(file_.number(), 0, SEEK_SET) < 0) refuse_file(name_, "seek");
  file_.write(bytes);
  if (lseek(file_.number(), 0, SEEK_END) < 0) refuse_file(name_, "seek");
}

void OutputFile::sync() {
  if (temporary_.path.empty() || synced_) return;
  // The umask may have narrowed the mode that `open` was given.
  if (mode_ && (file_.status().st_mode & 07777) != *mode_ && fchmod(file_.number(), *mode_) != 0) {
    refuse_file(name_, "keep the file's mode");
  }
  if (fsync(file_.number()) != 0) refuse_file(name_, "write");
  job_.advance();
  synced_ = true;
}

void OutputFile::commit() {
  if (temporary_.path.empty()) return;
  sync();
  if (rename(temporary_.path.c_str(), target_.c_str()) != 0) refuse_file(name_, "replace");
  temporary_.path.clear();
}

}  // namespace ilk::io
