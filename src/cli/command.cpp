// The arguments that jobs share.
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
       {"--temp-dir", "FOLDER", "Where what does not fit in memory waits (default: TMPDIR or /tmp)",
        [&](Text text) { resources.temp_dir = text; }},
       {"-q,--quiet", "", "Print no progress and no summary", [&](Text) { quiet = true; }}});
}

Argument metric_argument(std::optional<Metric>& metric) {
  return {"--metric", "METRIC",
          fmt::format("ip (inner product), cosine or l2 (default: {})",
                      to_string(SearchOptions().metric)),
          [&](const std::string& text) { metric = parse_metric(text); }};
}

Argument by_number_argument(bool& by_number) {
  return {"--by-number", "", "Lists hold ids or row numbers, even where the rows have names",
          [&](const std::string&) { by_number = true; }};
}

void check_device(const Resources& resources) {
  search(MatrixView(), MatrixView(), 1, {.resources = resources});
}

}  // namespace ilk::cli
