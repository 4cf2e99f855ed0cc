// Runs a job's loops on oneTBB, which no other file calls.
#include "core/job.hpp"

#include <fmt/format.h>
#include <pthread.h>
#include <tbb/task_arena.h>

#include <algorithm>
#include <condition_variable>
#include <ctime>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "core/machine.hpp"
#include "ilk/error.hpp"

namespace ilk {
namespace {

constexpr std::chrono::milliseconds report_interval{50};

/// Good to a few milliseconds, and cheap enough to read for every query.
std::chrono::nanoseconds coarse_time() {
  timespec now{};
  static_cast<void>(clock_gettime(CLOCK_MONOTONIC_COARSE, &now));  // fails only for unknown clocks
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

// A child inherits TBB's locks but not the threads that hold them, so it must never enter TBB.
std::atomic<bool> forked_from_tbb = false;

tbb::task_arena& arena_of(int helpers) {
  static const int watching = pthread_atfork(nullptr, nullptr, [] { forked_from_tbb = true; });
  if (watching != 0) throw MemoryError("out of memory while starting threads");
  static std::mutex mutex;
  // Never destroyed: other threads may still search while the process exits.
  static auto& arenas = *new std::map<int, tbb::task_arena>;
  const std::scoped_lock lock(mutex);
  return arenas.try_emplace(helpers, helpers, 0).first->second;
}

/// The threads that help with one loop. The caller works too, outside the arena, so that it never
/// queues behind other jobs. It waits only for helpers that joined while tasks were left.
struct Crew {
  std::mutex mutex;
  std::condition_variable idle;
  std::atomic<int> working = 0;
  bool open = true;
  std::exception_ptr failure;

  bool join() {
    const std::scoped_lock lock(mutex);
    working += open ? 1 : 0;
    return open;
  }

  void leave() {
    const std::scoped_lock lock(mutex);
    if (--working == 0) idle.notify_one();
  }

  /// Returns whether all have left, after at most a few milliseconds.
  bool close() {
    // Helpers usually finish within microseconds, sooner than a sleeping thread wakes.
    for (int spin = 0; spin < 1000 && working > 0; ++spin) std::this_thread::yield();
    std::unique_lock lock(mutex);
    open = false;
    return idle.wait_for(lock, report_interval / 5, [&] { return working == 0; });
  }
};

int checked_threads(int threads) {
  if (threads < 0) {
    throw InputError(fmt::format("threads is {}: give 1 or more, or 0 for all cores", threads));
  }
  if (threads == 1 || forked_from_tbb) return 1;
  return threads == 0 ? default_threads() : std::min(threads, default_threads());
}

}  // namespace

Job::Job(const Resources& resources)
    : resources_(resources),
      threads_(checked_threads(resources.threads)),
      memory_limit_(resources.memory_limit != 0 ? resources.memory_limit : default_memory_limit()),
      next_report_(coarse_time() + report_interval) {}

void Job::begin(std::string_view step, double total) {
  step_ = step;
  total_ = total;
  worth_ = 1;
  done_ = 0;
}

void Job::advance(double units) {
  if (stopping_ || cancelled_) throw Cancelled();
  if (!resources_.progress) return;
  const double done = done_.fetch_add(units * worth_) + (units * worth_);
  if (std::this_thread::get_id() != owner_) return;
  const auto now = coarse_time();
  if (now < next_report_) return;
  next_report_ = now + report_interval;
  resources_.progress(
      {.step = step_, .done = total_ > 0 ? std::min(done, total_) : done, .total = total_});
}

void Job::for_each(int64_t tasks, int workers, const std::function<void(int64_t, int)>& body) {
  std::atomic<int64_t> next = 0;
  const auto work = [&](int worker) {
    for (int64_t task = next++; task < tasks; task = next++) {
      body(task, worker);
      advance();
    }
  };
  workers = static_cast<int>(std::min<int64_t>(workers, tasks));
  if (workers <= 1) {
    work(0);
    return;
  }
  const auto crew = std::make_shared<Crew>();
  const auto attempt = [&](const auto& action) {
    try {
      action();
    } catch (...) {
      const std::scoped_lock lock(crew->mutex);
      if (!stopping_.exchange(true)) crew->failure = std::current_exception();
    }
  };
  attempt([&] {
    tbb::task_arena& arena = arena_of(threads_ - 1);
    for (int worker = 1; worker < workers; ++worker) {
      arena.enqueue([crew, worker, &attempt, &work] {
        if (!crew->join()) return;
        attempt([&] { work(worker); });
        crew->leave();
      });
    }
    work(0);
  });
  while (!crew->close()) attempt([&] { advance(); });
  // The exception is freed by the caller, not by whichever helper lets go of the crew last.
  if (stopping_.exchange(false)) std::rethrow_exception(std::exchange(crew->failure, nullptr));
}

int Job::workers_for(double nanoseconds) const {
  constexpr double wake_up = 25'000;
  return static_cast<int>(std::clamp(nanoseconds / wake_up, 1.0, static_cast<double>(threads_)));
}

void refuse_memory(std::string_view purpose, size_t needed, size_t limit, Device device) {
  throw MemoryError(fmt::format(
      "{} needs {} of {}memory, but the limit is {}: raise the {}memory limit{}", purpose,
      format_bytes(needed), device.is_cuda() ? "GPU " : "", format_bytes(limit),
      device.is_cuda() ? "GPU " : "", device.is_cuda() ? " or use the CPU" : ""));
}

}  // namespace ilk
