// Unlinked files, and arrays that move into them.
#include "io/temporary.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <utility>

namespace ilk::io {
namespace {

constexpr size_t step_bytes = size_t{16} << 20;  // small enough to cancel between

std::string folder_for(const Resources& resources) {
  if (!resources.temp_dir.empty()) return resources.temp_dir;
  const char* named = std::getenv("TMPDIR");  // NOLINT(concurrency-mt-unsafe)
  return named != nullptr && *named != '\0' ? named : "/tmp";
}

}  // namespace

Descriptor temporary_file(const Resources& resources, Job& job) {
  const std::string folder = folder_for(resources);
  const std::string name = "a temporary file in " + folder;
  std::string path = folder + "/ilk-XXXXXX";
  const int number = mkostemp(path.data(), O_CLOEXEC);
  if (number < 0) refuse_file(name, "create");
  static_cast<void>(unlink(path.c_str()));
  return {number, name, job};
}

class Store::MappedFile {
 public:
  explicit MappedFile(Job& job) : file_(new Descriptor(temporary_file(job.resources(), job))) {}
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile() {
    if (data_ != nullptr) static_cast<void>(munmap(data_, size_));
  }

  /// Makes room for `bytes` in all, which may move the data.
  char* room(size_t bytes, Job& job) {
    if (bytes <= size_) return data_;
    bytes += std::min(bytes / 4, step_bytes);
    reserve(bytes, job);
    void* memory = data_ != nullptr ? mremap(data_, size_, bytes, MREMAP_MAYMOVE)
                                    : mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED,
                                           file_->number(), 0);
    if (memory == MAP_FAILED) refuse_file(file_->name(), "map");
    size_ = bytes;
    return data_ = static_cast<char*>(memory);
  }

  /// The mapping lives on, and grows no more.
  void close() { file_.reset(); }

 private:
  // A full disk would otherwise show as SIGBUS, when a page is first written.
  void reserve(size_t bytes, Job& job) {
    const auto refuse = [&](int code) {
      refuse_file(file_->name(), fmt::format("grow to {}", format_bytes(bytes)), code);
    };
    // What cannot fit is refused without filling the disk first.
    struct statvfs disk{};
    if (fstatvfs(file_->number(), &disk) == 0 && disk.f_blocks > 0 &&
        bytes - size_ > disk.f_bfree * disk.f_frsize) {
      refuse(ENOSPC);
    }
    for (size_t done = size_; done < bytes; job.advance()) {
      const size_t step = std::min(bytes - done, step_bytes);
      const int code = posix_fallocate(file_->number(), done, step);
      if (code != 0 && code != EINTR) refuse(code);
      if (code == 0) done += step;
    }
  }

  std::unique_ptr<Descriptor> file_;
  char* data_ = nullptr;
  size_t size_ = 0;
};

Store::Store(Job& job) : job_(job) {}

char* Store::grow(size_t bytes) {
  if (!file_ && grant_memory(Device::cpu(), bytes, job_, job_.memory_limit() / 2) < bytes) {
    move_to_file();
  }
  if (file_) {
    data_ = file_->room(size_ + bytes, job_);
  } else {
    if (!pages_) {
      pages_ = std::make_shared<Pages>();
      hold_.emplace(job_, Device::cpu());
    }
    data_ = pages_->room(size_, bytes).data() - size_;
    hold_->add(bytes);
  }
  return data_ + std::exchange(size_, size_ + bytes);
}

void Store::move_to_file() {
  const auto file = std::make_shared<MappedFile>(job_);
  char* to = file->room(size_, job_);
  for (size_t done = 0; done < size_; done += step_bytes, job_.advance())
    std::memcpy(to + done, data_ + done, std::min(size_ - done, step_bytes));
  file_ = file;
  data_ = to;
  pages_.reset();
  hold_.reset();
}

std::shared_ptr<void> Store::release() {
  std::shared_ptr<void> array;
  if (file_) {
    file_->close();
    array = {file_, data_};
  } else {
    if (!pages_) pages_ = std::make_shared<Pages>();
    pages_->resize(size_);
    array = {pages_, pages_->data()};
  }
  file_.reset();
  pages_.reset();
  hold_.reset();
  data_ = nullptr;
  size_ = 0;
  return array;
}

}  // namespace ilk::io
