// Lists folders and matches patterns.
#include "io/paths.hpp"

#include <fmt/format.h>
#include <glob.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "ilk/error.hpp"
#include "io/descriptor.hpp"
#include "io/format.hpp"

namespace ilk::io {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> files_in(const fs::path& folder) {
  std::vector<fs::path> files;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    // Spark and its kin leave _SUCCESS and hidden checksums beside their parts.
    if (entry->path().filename().string().find_first_of("._") != 0) files.push_back(*entry);
  }
  if (error) refuse_file(folder.string(), "list", error.value());
  if (files.empty())
    throw InputError(fmt::format("{}: the folder holds no files", folder.string()));
  for (const fs::path& file : files) {
    if (unpacked_suffix_of(file) == unpacked_suffix_of(files[0])) continue;
    throw InputError(fmt::format(
        "{}: the folder holds files of several kinds, such as {} and {}: choose with a pattern in "
        "quotes, such as '{}'",
        folder.string(), files[0].filename().string(), file.filename().string(),
        (folder / "*.npy").string()));
  }
  return files;
}

std::vector<fs::path> files_matching(const fs::path& pattern) {
  glob_t found{};
  const std::unique_ptr<glob_t, decltype(&globfree)> owner(&found, globfree);
  if (glob(pattern.c_str(), GLOB_NOSORT, nullptr, &found) != 0) {
    throw FileError(fmt::format("{}: no file matches", pattern.string()), ENOENT);
  }
  return {found.gl_pathv, found.gl_pathv + found.gl_pathc};
}

}  // namespace

std::vector<fs::path> expand_paths(std::span<const fs::path> paths) {
  std::vector<fs::path> all;
  for (const fs::path& path : paths) {
    std::error_code ignored;  // opening the file reports it
    const fs::file_status status = fs::status(path, ignored);
    std::vector files{path};
    if (fs::is_directory(status) && path != "-") {
      files = files_in(path);
    } else if (!fs::exists(status) && path.string().find_first_of("*?[") != std::string::npos) {
      files = files_matching(path);
    }
    std::ranges::sort(files, [](const fs::path& a, const fs::path& b) {
      return strverscmp(a.c_str(), b.c_str()) < 0;
    });
    all.insert(all.end(), files.begin(), files.end());
  }
  return all;
}

}  // namespace ilk::io
