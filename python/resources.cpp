// The keywords that every job takes, and the report on the machine.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <sys/syscall.h>

#include "binding.hpp"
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

// Python only notes a signal when it arrives. This runs its handler, and passes on what it raises.
void check_signals(const Progress& /*progress*/) {
  if (syscall(SYS_gettid) != getpid()) return;  // handlers run on the main thread alone
  const nb::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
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
  nb::class_<Resources>(module, "Resources")
      .def(
          "__init__",
          [](Resources* self, std::string_view device, std::optional<int> threads,
             const Size& memory_limit, const Size& gpu_memory_limit, std::uintptr_t stream) {
            new (self) Resources{.device = parse_device(device),
                                 .threads = threads.value_or(0),
                                 .memory_limit = bytes_in(memory_limit),
                                 .gpu_memory_limit = bytes_in(gpu_memory_limit),
                                 // NOLINTNEXTLINE(performance-no-int-to-ptr): Python's form of it
                                 .stream = reinterpret_cast<void*>(stream),
                                 .progress = check_signals};
          },
          "device"_a, "threads"_a.none(), "memory_limit"_a.none(), "gpu_memory_limit"_a.none(),
          "stream"_a);
  module.def("info", info);
  module.def("version", version);
}

}  // namespace ilk::python
