// What every job may use: a device, threads and memory. Also how a job is watched and stopped.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace ilk {

/// Where a job runs, or where an array lives.
struct Device {
  enum class Kind : std::uint8_t { automatic, cpu, cuda };

  Kind kind = Kind::automatic;
  /// The GPU's number. As a request, -1 means the GPU that holds the data, or else the first.
  int index = -1;

  static constexpr Device cpu() { return {.kind = Kind::cpu, .index = -1}; }
  static constexpr Device cuda(int index = -1) { return {.kind = Kind::cuda, .index = index}; }
  [[nodiscard]] constexpr bool is_cuda() const { return kind == Kind::cuda; }
  friend bool operator==(const Device&, const Device&) = default;
};

/// Reads "auto", "cpu", "cuda" or "cuda:N", in any letter case.
Device parse_device(std::string_view text);
std::string to_string(Device device);

/// Reads a size such as "4G", "1.5 GiB", "512MB" or "1000000". Every unit is a power of 1024.
std::size_t parse_bytes(std::string_view text);
/// Writes a size as `parse_bytes` reads it, rounded up: "1.5G".
std::string format_bytes(std::size_t bytes);

struct Progress {
  /// "reading", "indexing", "searching", "multiplying", "checking" or "writing"
  std::string_view step;
  double done = 0;
  double total = 0;  ///< in the unit of `done`; 0 where it is unknown
};

struct Resources {
  Device device{};
  /// 0 takes every core that CPU affinity and the cgroup allow.
  int threads = 0;
  /// A cap in bytes on working buffers in host memory. 0 takes half of the machine or the cgroup.
  std::size_t memory_limit = 0;
  /// The same for the GPU. 0 takes nine tenths of what is free.
  std::size_t gpu_memory_limit = 0;
  /// The `cudaStream_t` on which GPU work is queued. Results are complete when a call returns.
  void* stream = nullptr;
  /// Called about twenty times a second, always on the thread that started the job. To stop the
  /// job, throw: it frees what it holds and lets the exception through.
  std::function<void(const Progress&)> progress{};
  /// Where a job spills what does not fit in memory. Empty takes `TMPDIR`, or else /tmp.
  std::string temp_dir{};
};

}  // namespace ilk
