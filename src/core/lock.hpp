// A lock that survives a fork.
#pragma once

#include <atomic>

#include "core/job.hpp"

namespace ilk {

/// A child inherits a held lock but not the thread that holds it, and so takes this one over. What
/// it guards must therefore be whole at every moment: build aside, then publish.
class Lock {
 public:
  bool try_lock();
  /// For a lock that is held for nanoseconds.
  void lock();
  /// For one that is held for long: `job` can be cancelled while it waits.
  void lock(Job& job);
  void unlock() { holder_.store(0, std::memory_order_release); }

 private:
  std::atomic<unsigned> holder_ = 0;  ///< the generation of the holder's process
};

}  // namespace ilk
