// An index's lifetime: building, updating, saving and loading.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "binding.hpp"
#include "call.hpp"

namespace ilk::python {
namespace {

using Path = std::filesystem::path;

std::optional<std::span<const std::int64_t>> optional_span(const std::optional<HostIds>& ids) {
  if (!ids) return {};
  return span_of(*ids);
}

HeldIndex build(nb::handle given, std::string_view metric, bool copy,
                const std::optional<HostIds>& ids, const Settings& settings) {
  const HeldRows items(given, "items");
  const IndexOptions options{.metric = parse_metric(metric),
                             .copy = copy || items.input().source != nullptr,
                             .resources = settings.resources,
                             .ids = optional_span(ids)};
  return {.borrowed = options.copy ? HeldRows() : items,
          .index = run(settings, [&] { return Index(items.input(), options); })};
}

std::int64_t write(nb::handle given, const Path& path, std::string_view metric,
                   const std::optional<HostIds>& ids, const std::vector<Path>& inputs,
                   const Settings& settings) {
  const HeldRows items(given, "items");
  const IndexOptions options{
      .metric = parse_metric(metric), .resources = settings.resources, .ids = optional_span(ids)};
  return run(settings, [&] { return write_index(items.input(), path, options, inputs); });
}

HeldIndex load(const Path& path, const Settings& settings) {
  const Call call(settings);
  return {.borrowed = {}, .index = Index::load(path, settings.resources)};
}

HeldIndex deserialise(const nb::ndarray<const std::uint8_t, nb::c_contig, nb::device::cpu>& bytes,
                      const Settings& settings) {
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  const Call call(settings);
  return {.borrowed = {}, .index = Index::deserialise(text, settings.resources)};
}

nb::object serialise(const HeldIndex& self, const Settings& settings) {
  // It grows in place and gives up its bytes without a copy, so the index is copied just once.
  const nb::object buffer = nb::module_::import_("io").attr("BytesIO")();
  const auto append = [&](std::string_view bytes) {
    constexpr std::size_t step = std::size_t{4} << 20;  // other threads get the GIL in between
    for (std::size_t at = 0; at < bytes.size(); at += step) {
      const std::string_view part = bytes.substr(at, step);
      with_gil([&] {
        PyObject* view =
            PyMemoryView_FromMemory(const_cast<char*>(part.data()), std::ssize(part), PyBUF_READ);
        if (view == nullptr) throw nb::python_error();
        buffer.attr("write")(nb::steal(view));
      });
    }
  };
  run(settings, [&] { self.index.serialise(append, &settings.resources); });
  return buffer.attr("getvalue")();
}

nb::object add(HeldIndex& self, nb::handle given, const std::optional<HostIds>& ids,
               const Settings& settings) {
  const HeldRows rows(given, "rows");
  return to_numpy(run(settings, [&] {
    return self.index.add(rows.input().view, optional_span(ids), &settings.resources);
  }));
}

void replace(HeldIndex& self, const HostIds& ids, nb::handle given, const Settings& settings) {
  const HeldRows rows(given, "rows");
  const Call call(settings);
  self.index.replace(span_of(ids), rows.input().view, &settings.resources);
}

void remove(HeldIndex& self, const HostIds& ids, const Settings& settings) {
  const Call call(settings);
  self.index.remove(span_of(ids), &settings.resources);
}

void save(const HeldIndex& self, const Path& path, const std::vector<Path>& inputs,
          const Settings& settings) {
  const Call call(settings);
  self.index.save(path, &settings.resources, inputs);
}

void verify(const HeldIndex& self, const Settings& settings) {
  const Call call(settings);
  self.index.verify(&settings.resources);
}

/// For calls that take no resources, yet may have to read a loaded index's file.
template <class Work>
auto quietly(const Work& work) {
  const Call call;
  return work();
}

nb::object vectors(const HeldIndex& self, const HostIds& ids) {
  return to_python(quietly([&] { return self.index.vectors(span_of(ids)); }));
}

nb::object ids(const HeldIndex& self) {
  return to_numpy(quietly([&] { return self.index.ids(); }));
}

bool contains(const HeldIndex& self, std::int64_t id) {
  return quietly([&] { return self.index.contains(id); });
}

nb::object names(const HeldIndex& self, const std::optional<HostIds>& ids) {
  return names_of(quietly([&] { return self.index.names(); }).get(), ids);
}

}  // namespace

void bind_index(nb::module_& module) {
  using nb::literals::operator""_a;
  module.def("write_index", write, "items"_a, "path"_a, "metric"_a, "ids"_a.none(), "inputs"_a,
             "settings"_a);
  nb::class_<HeldIndex>(module, "Index")
      .def_static("build", build, "items"_a, "metric"_a, "copy"_a, "ids"_a.none(), "settings"_a)
      .def_static("load", load)
      .def_static("deserialise", deserialise)
      .def("serialise", serialise)
      .def("add", add, "rows"_a, "ids"_a.none(), "settings"_a)
      .def("replace", replace)
      .def("remove", remove)
      .def("save", save)
      .def("verify", verify)
      .def("vectors", vectors)
      .def("ids", ids)
      .def("contains", contains)
      .def("names", names, "ids"_a.none())
      .def("size", [](const HeldIndex& self) { return self.index.size(); })
      .def("dimensions", [](const HeldIndex& self) { return self.index.dimensions(); })
      .def("metric", [](const HeldIndex& self) { return to_string(self.index.metric()); })
      .def("type", [](const HeldIndex& self) { return to_string(self.index.type()); })
      .def("device", [](const HeldIndex& self) { return to_string(self.index.device()); })
      .def("code_bytes", [](const HeldIndex& self) { return self.index.code_bytes(); });
}

}  // namespace ilk::python
