// Chooses a file's reader and gathers its rows into one matrix.
#include <algorithm>

#include "core/pages.hpp"
#include "ilk/io.hpp"
#include "io/format.hpp"
#include "io/reader.hpp"

namespace ilk {
namespace io {
namespace {

Format format_by_content(Source& source) {
  const std::string_view start = source.peek(npy_magic.size()).substr(0, npy_magic.size());
  if (start.starts_with(npy_magic)) return Format::npy;
  // fvecs has no magic, and rows of integers would read as well as rows of floats.
  if (start.find('\0') != std::string_view::npos) {
    source.refuse("this is neither npy nor UTF-8 text: if it is fvecs, give that as the format");
  }
  return Format::csv;
}

std::unique_ptr<RowReader> open_reader(Source& source, const std::filesystem::path& path,
                                       const LoadOptions& options) {
  const auto named = options.format.empty() ? format_by_suffix(path) : parse_format(options.format);
  if (named != Format::fvecs || !is_plain_fvecs(source)) source.unpack();
  const Format format = named ? *named : format_by_content(source);
  if (format == Format::npy) return open_npy(source);
  if (format == Format::fvecs) return open_fvecs(source);
  return open_csv(source, options.header);
}

Matrix gather(RowReader& reader) {
  constexpr int64_t batch_values = 2 * max_dimensions;
  const int64_t columns = reader.columns();
  const int64_t batch = batch_values / std::max<int64_t>(columns, 1);
  const auto bytes = [&](int64_t rows) { return bytes_of<float>(rows * columns); };
  const auto pages = std::make_shared<Pages>();
  if (const auto known = reader.rows()) pages->resize(bytes(*known + batch));
  int64_t rows = 0;
  for (int64_t count = batch; count == batch; rows += count) {
    count = reader.read(pages->room(bytes(rows), bytes(batch)).data(), batch);
  }
  pages->resize(bytes(rows));
  return {std::shared_ptr<void>(pages, pages->data()), rows, columns};
}

}  // namespace
}  // namespace io

Matrix load(const std::filesystem::path& path, const LoadOptions& options) {
  Job job(options.resources);
  io::Source source(path, job);
  return io::gather(*io::open_reader(source, path, options));
}

}  // namespace ilk
