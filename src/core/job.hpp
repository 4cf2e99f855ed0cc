// One running call: its threads, its memory limit, its progress and its cancellation.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <string_view>
#include <thread>

#include "core/numbers.hpp"
#include "ilk/resources.hpp"

namespace ilk {

class Job {
 public:
  /// `resources` must outlive the job.
  explicit Job(const Resources& resources);

  [[nodiscard]] const Resources& resources() const { return resources_; }
  [[nodiscard]] int threads() const { return threads_; }
  /// For a job whose threads would not all fit its memory limit.
  void halve_threads() { threads_ = (threads_ + 1) / 2; }
  [[nodiscard]] size_t memory_limit() const { return memory_limit_; }

  /// What counts against the limit for `device`. Only the job's own thread may use this.
  size_t& held(Device device) { return device.is_cuda() ? held_on_gpu_ : held_on_host_; }

  /// Starts a step of `total` units, or of unknown length if that is 0.
  void begin(std::string_view step, double total);
  /// Counts finished units and, on the job's own thread, calls the progress callback when it is
  /// due. The callback cancels by throwing, so long loops call this every few milliseconds.
  void advance(double units = 0);

  /// Makes each unit that `advance` is given count as `worth` units of the step, until `begin`.
  void value_units(double worth) { worth_ = worth; }
  /// From any thread: makes every later `advance` throw `Cancelled`.
  void cancel() { cancelled_ = true; }

  /// Runs `body(task, worker)` for each task, with `worker` below `workers`, which is at most
  /// `threads()`. An exception stops the other tasks at their next `advance`, and is rethrown here.
  void for_each(int64_t tasks, int workers, const std::function<void(int64_t, int)>& body);
  /// The same, but each thread starts on a run of the tasks that is its own from call to call, so
  /// that their data is still in its cache.
  void share_out(int64_t tasks, int workers, const std::function<void(int64_t, int)>& body);
  /// How many threads `nanoseconds` of serial work repay.
  [[nodiscard]] int workers_for(double nanoseconds) const;
  /// The same for a call of one loop. Calls in quick succession find their helpers still awake.
  [[nodiscard]] int workers_for_call(double nanoseconds) const;

 private:
  const Resources& resources_;
  int threads_;
  size_t memory_limit_;
  size_t held_on_host_ = 0;
  size_t held_on_gpu_ = 0;
  std::thread::id owner_ = std::this_thread::get_id();
  std::string_view step_;
  double total_ = 0;
  double worth_ = 1;
  std::atomic<double> done_ = 0;
  std::atomic<bool> stopping_ = false;  ///< a task has thrown
  std::atomic<bool> cancelled_ = false;
  std::chrono::nanoseconds next_report_;
};

/// Throws the `MemoryError` that says how much `purpose` needs on `device`.
[[noreturn]] void refuse_memory(std::string_view purpose, size_t needed, size_t limit,
                                Device device);

}  // namespace ilk
