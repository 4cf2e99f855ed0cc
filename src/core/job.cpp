// Runs a job's loops on oneTBB, which no other file calls.
#include "core/job.hpp"

#include <fmt/format.h>
#include <pthread.h>
#include <tbb/parallel_for.h>
#include <tbb/parallel_sort.h>
#include <tbb/task_arena.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "core/machine.hpp"
#include "ilk/error.hpp"

namespace ilk {
namespace {

constexpr std::chrono::milliseconds report_interval{50};

// A child inherits TBB's locks but not the threads that hold them, so it must never enter TBB.
std::atomic<bool> forked_from_tbb = false;

tbb::task_arena& arena_of(int threads) {
  static const int watching = pthread_atfork(nullptr, nullptr, [] { forked_from_tbb = true; });
  if (watching != 0) throw MemoryError("out of memory while starting threads");
  static std::mutex mutex;
  // Never destroyed: other threads may still search while the process exits.
  static auto& arenas = *new std::map<int, tbb::task_arena>;
  const std::scoped_lock lock(mutex);
  return arenas.try_emplace(threads, threads).first->second;
}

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
      next_report_(std::chrono::steady_clock::now() + report_interval) {}

void Job::begin(std::string_view step, double total) {
  step_ = step;
  total_ = total;
  done_ = 0;
}

void Job::advance(double units) {
  if (!resources_.progress) return;
  const double done = done_.fetch_add(units) + units;
  if (std::this_thread::get_id() != owner_) return;
  const auto now = std::chrono::steady_clock::now();
  if (now < next_report_) return;
  next_report_ = now + report_interval;
  resources_.progress(
      {.step = step_, .done = total_ > 0 ? std::min(done, total_) : done, .total = total_});
}

void Job::for_each(int64_t tasks, int workers, const std::function<void(int64_t, int)>& body) {
  std::atomic<int64_t> next = 0;
  const auto work = [&](int worker) {
    try {
      for (int64_t task = next++; task < tasks; task = next++) {
        body(task, worker);
        advance();
      }
    } catch (...) {
      next = tasks;
      throw;
    }
  };
  workers = static_cast<int>(std::min<int64_t>(workers, tasks));
  if (workers <= 1) {
    work(0);
    return;
  }
  // Isolated, so that a waiting caller never picks up the tasks of another thread's job.
  arena_of(threads_).execute([&] {
    tbb::this_task_arena::isolate(
        [&] { tbb::parallel_for(0, workers, work, tbb::simple_partitioner()); });
  });
}

int Job::workers_for(double nanoseconds) const {
  constexpr double wake_up = 25'000;
  return static_cast<int>(std::clamp(nanoseconds / wake_up, 1.0, static_cast<double>(threads_)));
}

void Job::sort(std::span<KeyedRow> rows) const {
  const auto before = [](const KeyedRow& a, const KeyedRow& b) {
    return a.key != b.key ? a.key < b.key : a.row < b.row;
  };
  if (workers_for(20.0 * static_cast<double>(rows.size())) == 1) {
    std::ranges::sort(rows, before);
  } else {
    arena_of(threads_).execute([&] { tbb::parallel_sort(rows.begin(), rows.end(), before); });
  }
}

void refuse_memory(std::string_view purpose, size_t needed, size_t limit, Device device) {
  throw MemoryError(fmt::format(
      "{} needs {} of {}memory, but the limit is {}: raise the {}memory limit{}", purpose,
      format_bytes(needed), device.is_cuda() ? "GPU " : "", format_bytes(limit),
      device.is_cuda() ? "GPU " : "", device.is_cuda() ? " or use the CPU" : ""));
}

}  // namespace ilk
