// The arguments that all jobs share.
#include "cli/command.hpp"

#include "core/job.hpp"

namespace ilk::cli {

void add_job_arguments(std::vector<Argument>& arguments, Resources& resources, bool& quiet) {
  using Text = const std::string&;
  arguments.insert(
      arguments.end(),
      {{"--device", "DEVICE", "auto (default), cpu, cuda or cuda:N",
        [&](Text text) { resources.device = parse_device(text); }},
       {"--threads", "N", "CPU threads (default: all cores)",
        [&](Text text) {
          resources.threads = parse_integer<int>(text);
          const Job checked(resources);
        }},
       {"--memory-limit", "SIZE", "Cap on working memory, such as 4G (default: half of all memory)",
        [&](Text text) { resources.memory_limit = parse_bytes(text); }},
       {"--gpu-memory-limit", "SIZE", "The same for the GPU (default: 90% of what is free)",
        [&](Text text) { resources.gpu_memory_limit = parse_bytes(text); }},
       {"-q,--quiet", "", "Print no progress and no summary", [&](Text) { quiet = true; }}});
}

}  // namespace ilk::cli
