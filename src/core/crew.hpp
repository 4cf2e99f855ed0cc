// The threads that help with one loop.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>

namespace ilk {

/// The caller works too, so that it never queues behind other jobs. It waits only for helpers that
/// joined while tasks were left.
class Crew {
 public:
  /// How long a helper stays awake for the next loop.
  static constexpr std::chrono::microseconds patience{50};

  /// `work(worker)` does not throw, and lives until `close` has returned true.
  explicit Crew(const std::function<void(int)>& work) : work_(work) {}

  /// Asks for the workers 1 to `helpers`, out of a pool of `pool` threads. A worker tends to be the
  /// same thread from one loop to the next.
  static void call(const std::shared_ptr<Crew>& crew, int helpers, int pool);
  /// Whether this process is a forked child, which inherits the pool's locks but not its threads.
  static bool is_unavailable();

  void help(int worker);
  /// Returns whether all have left, after waiting for at most about `limit`.
  bool close(std::chrono::milliseconds limit);

 private:
  const std::function<void(int)>& work_;
  std::atomic<int> working_ = 0;
  std::atomic<bool> open_ = true;
  std::atomic<bool> sleeping_ = false;
  std::mutex mutex_;
  std::condition_variable idle_;
};

}  // namespace ilk
