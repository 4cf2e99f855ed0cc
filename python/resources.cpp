// The keywords that every job takes, and the report on the machine.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>

#include <array>

#include "binding.hpp"
#include "call.hpp"
#include "ilk/info.hpp"

namespace ilk::python {
namespace {

using Size = std::optional<std::variant<std::int64_t, double, std::string>>;

std::size_t bytes_in(const Size& size) {
  if (!size) return 0;
  if (const auto* text = std::get_if<std::string>(&*size)) return parse_bytes(*text);
  const auto* whole = std::get_if<std::int64_t>(&*size);
  return parse_bytes(whole != nullptr ? std::to_string(*whole)
                                      : std::to_string(std::get<double>(*size)));
}

void make_settings(Settings* self, std::string_view device, std::optional<int> threads,
                   const Size& memory_limit, const Size& gpu_memory_limit,
                   const std::optional<std::filesystem::path>& temp_dir, nb::object progress) {
  new (self) Settings{.resources = {.device = parse_device(device),
                                    .threads = threads.value_or(0),
                                    .memory_limit = bytes_in(memory_limit),
                                    .gpu_memory_limit = bytes_in(gpu_memory_limit),
                                    .progress = Call::report,
                                    .temp_dir = temp_dir.value_or("").string()},
                      .progress = std::move(progress)};
}

Settings on_stream(Settings settings, std::uintptr_t stream) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): Python's form of a stream
  settings.resources.stream = reinterpret_cast<void*>(stream);
  return settings;
}

// A progress callback may well be a method of whatever owns the index that holds the settings.
int visit_settings(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  if (nb::inst_ready(self)) Py_VISIT(nb::inst_ptr<Settings>(self)->progress.ptr());
  return 0;
}

nb::dict info() {
  const SystemInfo system = system_info();
  nb::list gpus;
  for (const GpuInfo& gpu : system.gpus) {
    nb::dict entry;
    entry["index"] = gpu.index;
    entry["name"] = gpu.name;
    entry["compute_capability"] = gpu.compute_capability;
    entry["memory"] = gpu.memory;
    entry["kernel"] = gpu.kernel;
    entry["problem"] = gpu.problem;
    gpus.append(entry);
  }
  nb::dict result;
  result["version"] = version();
  result["instruction_set"] = system.instruction_set;
  result["threads"] = system.threads;
  result["memory_limit"] = system.memory_limit;
  result["gpus"] = gpus;
  result["cuda_problem"] = system.cuda_problem;
  return result;
}

}  // namespace

void bind_resources(nb::module_& module) {
  using nb::literals::operator""_a;
  static const std::array<PyType_Slot, 2> slots{
      {{.slot = Py_tp_traverse, .pfunc = reinterpret_cast<void*>(visit_settings)}, {}}};
  nb::class_<Settings>(module, "Settings", nb::type_slots(slots.data()))
      .def("__init__", make_settings, "device"_a, "threads"_a.none(), "memory_limit"_a.none(),
           "gpu_memory_limit"_a.none(), "temp_dir"_a.none(), "progress"_a.none())
      .def("on_stream", on_stream)
      .def_prop_ro("memory_limit",
                   [](const Settings& self) { return self.resources.memory_limit; });
  module.def("info", info);
  module.def("version", version);
}

}  // namespace ilk::python
