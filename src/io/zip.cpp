// Reads zip archives with libzip, which no other file calls.
#include "io/zip.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>
#include <zip.h>

#include <cstdio>

#include "ilk/error.hpp"
#include "io/reader.hpp"

namespace ilk::io {
namespace {

[[noreturn]] void refuse_zip(const std::string& name, zip_error_t* error) {
  const int code = zip_error_code_zip(error);
  if (code == ZIP_ER_MEMORY) throw MemoryError(fmt::format("{}: out of memory", name));
  if (code == ZIP_ER_READ && zip_error_code_system(error) != 0) {
    refuse_file(name, "read", zip_error_code_system(error));
  }
  const bool unsupported =
      code == ZIP_ER_COMPNOTSUPP || code == ZIP_ER_ENCRNOTSUPP || code == ZIP_ER_NOPASSWD;
  throw InputError(fmt::format("{}: cannot unpack it ({}): {}", name, zip_error_strerror(error),
                               unsupported ? "save it again with scipy.sparse.save_npz"
                                           : "if it is truncated or damaged, copy it again"));
}

zip_source_t* file_source(const Source& source, zip_error_t* error) {
  const int number = fcntl(source.descriptor(), F_DUPFD_CLOEXEC, 0);
  std::FILE* file = number < 0 ? nullptr : fdopen(number, "rb");
  if (file == nullptr) {
    const int code = errno;
    if (number >= 0) static_cast<void>(close(number));
    refuse_file(source.name(), "open", code);
  }
  zip_source_t* bytes = zip_source_filep_create(file, source.offset(), *source.bytes_left(), error);
  if (bytes == nullptr) static_cast<void>(std::fclose(file));
  return bytes;  // NOLINT(clang-analyzer-unix.Stream): libzip now owns the stream
}

zip_source_t* copied_source(Source& source, Store& copy, zip_error_t* error) {
  for (std::string_view bytes; !(bytes = source.peek(1)).empty(); source.skip(bytes.size()))
    copy.append(bytes);
  return zip_source_buffer_create(copy.all<char>().data(), copy.all<char>().size(), 0, error);
}

}  // namespace

bool is_zip(Source& source) {
  const std::string_view start = source.peek(4);
  return start.starts_with("PK\3\4") || start.starts_with("PK\5\6");
}

Zip::Zip(Source& source) : source_(source), copy_(source.job()), archive_(nullptr, zip_discard) {
  zip_error_t error;
  zip_error_init(&error);
  const std::unique_ptr<zip_error_t, decltype(&zip_error_fini)> owner(&error, zip_error_fini);
  zip_source_t* bytes =
      source.bytes_left() ? file_source(source, &error) : copied_source(source, copy_, &error);
  if (bytes != nullptr) archive_.reset(zip_open_from_source(bytes, ZIP_RDONLY, &error));
  if (archive_) return;
  zip_source_free(bytes);
  refuse_zip(source.name(), &error);
}

std::vector<std::string> Zip::names(int64_t count) const {
  std::vector<std::string> names;
  for (int64_t at = 0; at < std::min(count, zip_get_num_entries(archive_.get(), 0)); ++at) {
    if (const char* name = zip_get_name(archive_.get(), at, 0)) names.emplace_back(name);
  }
  return names;
}

bool Zip::has(const std::string& name) const {
  return zip_name_locate(archive_.get(), name.c_str(), 0) >= 0;
}

Source Zip::open(const std::string& name) const {
  if (!has(name)) source_.refuse(fmt::format("the archive lacks {}: save it again", name));
  const std::string label = fmt::format("{}: {}", source_.name(), name);
  zip_stat_t status;
  zip_file_t* opened = zip_stat(archive_.get(), name.c_str(), 0, &status) == 0
                           ? zip_fopen(archive_.get(), name.c_str(), 0)
                           : nullptr;
  if (opened == nullptr) refuse_zip(label, zip_get_error(archive_.get()));
  const std::shared_ptr<zip_file_t> member(opened, zip_fclose);
  // Progress counts the bytes of the file, which a copy has already read.
  const double worth =
      source_.bytes_left() && status.size > 0
          ? static_cast<double>(status.comp_size) / static_cast<double>(status.size)
          : 0;
  Job& job = source_.job();
  return {label, job, [member, label, worth, &job](std::span<char> to) {
            const int64_t count = zip_fread(member.get(), to.data(), to.size());
            if (count < 0) refuse_zip(label, zip_file_get_error(member.get()));
            job.advance(worth * static_cast<double>(count));
            return static_cast<size_t>(count);
          }};
}

}  // namespace ilk::io
