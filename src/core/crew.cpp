// Finds helpers through oneTBB, which no other file calls. That takes several microseconds, as long
// as a small product does, so a helper that is done waits a moment in a seat for the next loop.
#include "core/crew.hpp"

#include <pthread.h>
#include <tbb/task_arena.h>

#include <map>
#include <thread>
#include <vector>

#include "ilk/error.hpp"

namespace ilk {
namespace {

using Clock = std::chrono::steady_clock;

std::atomic<bool> forked_from_tbb = false;

/// Returns whether `done()` came true in time. It gives way to other threads after a short while.
template <class Done>
bool spin_until(std::chrono::microseconds limit, Done done) {
  const Clock::time_point start = Clock::now();
  while (!done()) {
    const auto waited = Clock::now() - start;
    if (waited > limit) return false;
    if (waited > std::chrono::microseconds(10)) std::this_thread::yield();
  }
  return true;
}

class alignas(128) Seat {
 public:
  bool offer(const std::shared_ptr<Crew>& crew, int worker) {
    if (!change(State::waiting, State::claimed)) return false;
    crew_ = crew;
    worker_ = worker;
    state_ = State::called;
    return true;
  }

  /// Helps each crew that comes in time, while no call waits in oneTBB's queue.
  void serve(const std::atomic<int>& queued) {
    while (queued == 0) {
      state_ = State::waiting;
      const auto is_called = [&] { return state_ == State::called; };
      while (!spin_until(Crew::patience, is_called)) {
        if (change(State::waiting, State::empty)) return;
      }
      const std::shared_ptr<Crew> crew = std::move(crew_);
      crew->help(worker_);
    }
    state_ = State::empty;
  }

 private:
  enum class State : std::uint8_t { empty, waiting, claimed, called };

  bool change(State from, State to) { return state_.compare_exchange_strong(from, to); }

  std::atomic<State> state_ = State::empty;
  std::shared_ptr<Crew> crew_;
  int worker_ = 0;
};

struct Pool {
  explicit Pool(int threads) : arena(threads, 0), seats(threads) {}

  tbb::task_arena arena;
  std::atomic<int> queued = 0;
  std::vector<Seat> seats;  ///< by a thread's index in the arena
};

Pool& pool_of(int threads) {
  static const int watching = pthread_atfork(nullptr, nullptr, [] { forked_from_tbb = true; });
  if (watching != 0) throw MemoryError("out of memory while starting threads");
  static std::mutex mutex;
  // Never destroyed: other threads may still search while the process exits.
  static auto& pools = *new std::map<int, Pool>;
  const std::scoped_lock lock(mutex);
  return pools.try_emplace(threads, threads).first->second;
}

}  // namespace

bool Crew::is_unavailable() { return forked_from_tbb; }

void Crew::call(const std::shared_ptr<Crew>& crew, int helpers, int pool) {
  Pool& own = pool_of(pool);
  int worker = 1;
  for (Seat& seat : own.seats) worker += worker <= helpers && seat.offer(crew, worker) ? 1 : 0;
  for (; worker <= helpers; ++worker) {
    ++own.queued;
    own.arena.enqueue([crew, worker, &own] {
      --own.queued;
      crew->help(worker);
      const auto index = static_cast<size_t>(tbb::this_task_arena::current_thread_index());
      if (index < own.seats.size()) own.seats[index].serve(own.queued);
    });
  }
}

void Crew::help(int worker) {
  ++working_;
  if (open_) work_(worker);
  if (--working_ > 0 || !sleeping_) return;
  const std::scoped_lock lock(mutex_);
  idle_.notify_one();
}

bool Crew::close(std::chrono::milliseconds limit) {
  open_ = false;
  const auto have_left = [&] { return working_ == 0; };
  // Helpers usually finish within microseconds, sooner than a sleeping thread wakes.
  if (spin_until(std::chrono::microseconds(300), have_left)) return true;
  std::unique_lock lock(mutex_);
  sleeping_ = true;
  return idle_.wait_for(lock, limit, have_left);
}

}  // namespace ilk
