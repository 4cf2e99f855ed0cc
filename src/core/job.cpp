// Runs a job's loops, and reports their progress.
#include "core/job.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ctime>
#include <memory>
#include <utility>
#include <vector>

#include "core/crew.hpp"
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

int checked_threads(int threads) {
  if (threads < 0) {
    throw InputError(fmt::format("threads is {}: give 1 or more, or 0 for all cores", threads));
  }
  if (threads == 1 || Crew::is_unavailable()) return 1;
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
  std::exception_ptr failure;
  const auto attempt = [&](const auto& action) {
    try {
      action();
    } catch (...) {
      if (!stopping_.exchange(true)) failure = std::current_exception();
    }
  };
  const std::function<void(int)> help = [&](int worker) { attempt([&] { work(worker); }); };
  const auto crew = std::make_shared<Crew>(help);
  attempt([&] {
    Crew::call(crew, workers - 1, threads_ - 1);
    work(0);
  });
  while (!crew->close(report_interval / 5)) attempt([&] { advance(); });
  if (stopping_.exchange(false)) std::rethrow_exception(failure);
}

void Job::share_out(int64_t tasks, int workers, const std::function<void(int64_t, int)>& body) {
  workers = static_cast<int>(std::min<int64_t>(workers, tasks));
  if (workers <= 1) return for_each(tasks, 1, body);
  struct alignas(128) Run {
    std::atomic<int64_t> taken = 0;
  };
  std::vector<Run> runs(workers);
  for_each(workers, workers, [&](int64_t /*task*/, int worker) {
    for (int turn = 0; turn < workers; ++turn) {
      const int run = (worker + turn) % workers;
      const int64_t first = run * tasks / workers;
      const int64_t end = (run + 1) * tasks / workers;
      for (int64_t task = first + runs[run].taken++; task < end; task = first + runs[run].taken++) {
        body(task, worker);
        advance();
      }
    }
  });
}

int Job::workers_for(double nanoseconds) const {
  constexpr double wake_up = 25'000;
  return static_cast<int>(std::clamp(nanoseconds / wake_up, 1.0, static_cast<double>(threads_)));
}

int Job::workers_for_call(double nanoseconds) const {
  constexpr double hand_over = 1800;
  if (nanoseconds < 2 * hand_over || threads_ == 1) return 1;
  thread_local std::chrono::steady_clock::time_point last;
  const auto now = std::chrono::steady_clock::now();
  const std::chrono::duration<double, std::nano> pause =
      now - std::exchange(last, now) - Crew::patience;
  if (pause.count() > nanoseconds) return workers_for(nanoseconds);
  // Each further helper takes the caller a moment to call.
  return static_cast<int>(std::min<double>(std::sqrt(2 * nanoseconds / hand_over), threads_));
}

void refuse_memory(std::string_view purpose, size_t needed, size_t limit, Device device) {
  throw MemoryError(fmt::format(
      "{} needs {} of {}memory, but the limit is {}: raise the {}memory limit{}", purpose,
      format_bytes(needed), device.is_cuda() ? "GPU " : "", format_bytes(limit),
      device.is_cuda() ? "GPU " : "", device.is_cuda() ? " or use the CPU" : ""));
}

}  // namespace ilk
