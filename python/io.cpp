// Sources of rows: files that the library reads, and batches that Python does.
#include "ilk/io.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include "batches.hpp"
#include "binding.hpp"
#include "call.hpp"

namespace ilk::python {
namespace {

std::unique_ptr<RowSource> open_files(const std::vector<std::filesystem::path>& paths,
                                      const std::string& format, std::optional<bool> header,
                                      const std::string& id_column, const std::string& tensor,
                                      std::optional<std::string_view> text_type,
                                      std::int64_t columns, const Settings& settings) {
  const LoadOptions options{
      .format = format,
      .header = header,
      .resources = settings.resources,
      .id_column = id_column,
      .tensor = tensor,
      .text_type = text_type ? std::optional(parse_element_type(*text_type)) : std::nullopt,
      .columns = columns};
  return run(settings, [&] { return open_rows(paths, options); });
}

std::unique_ptr<RowSource> open_batches(nb::iterator batches, std::int64_t expected_rows,
                                        bool of_files) {
  return std::make_unique<BatchSource>(std::move(batches), expected_rows, of_files);
}

}  // namespace

void bind_io(nb::module_& module) {
  using nb::literals::operator""_a;
  nb::class_<RowSource>(module, "RowSource")
      .def("rows", &RowSource::rows)
      .def("load",
           [](RowSource& self, const Settings& settings) {
             return to_python(run(settings, [&] { return load(self, settings.resources); }));
           })
      .def(
          "names",
          [](const RowSource& self, const std::optional<HostIds>& rows) {
            return names_of(self.names(), rows);
          },
          "rows"_a.none());
  module.def("open_files", open_files, "paths"_a, "format"_a, "header"_a.none(), "id_column"_a,
             "tensor"_a, "text_type"_a.none(), "columns"_a, "settings"_a);
  module.def("open_batches", open_batches);
}

}  // namespace ilk::python
