// Reading files.
#include "ilk/io.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "binding.hpp"

namespace ilk::python {

void bind_io(nb::module_& module) {
  using nb::literals::operator""_a;
  module.def(
      "load",
      [](const std::filesystem::path& path, const std::string& format, std::optional<bool> header,
         const Resources& resources) {
        const auto read = [&] {
          const WithoutGil released;
          return load(path, {.format = format, .header = header, .resources = resources});
        };
        return to_numpy(read());
      },
      "path"_a, "format"_a, "header"_a.none(), "resources"_a);
}

}  // namespace ilk::python
