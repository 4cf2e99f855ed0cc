// ilk info: this build, and what it finds on this machine.
#include "ilk/info.hpp"

#include "cli/command.hpp"
#include "cli/console.hpp"

namespace ilk::cli {
namespace {

void run_info() {
  const SystemInfo info = system_info();
  std::string text =
      fmt::format("version: {}\ninstruction set: {}\nthreads: {}\nmemory limit: {}\n", version(),
                  info.instruction_set, info.threads, format_bytes(info.memory_limit));
  if (info.gpus.empty()) text += fmt::format("cuda: unusable: {}\n", info.cuda_problem);
  for (const GpuInfo& gpu : info.gpus) {
    text += fmt::format("cuda:{}: {}, compute capability {}.{}, {}, {}\n", gpu.index, gpu.name,
                        gpu.compute_capability / 10, gpu.compute_capability % 10,
                        format_bytes(gpu.memory),
                        gpu.problem.empty() ? gpu.kernel : "unusable: " + gpu.problem);
  }
  print(text);
}

}  // namespace

Command info_command() {
  return {.name = "info",
          .help = "Show the version, the instruction set, the default limits and the GPUs",
          .run = run_info};
}

}  // namespace ilk::cli
