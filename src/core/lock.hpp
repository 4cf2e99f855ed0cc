// A lock that survives a fork, and a value made under one.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>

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

/// Made by the first thread that asks, and then read without a lock.
template <class T>
class Once {
 public:
  [[nodiscard]] const T* ready() const { return ready_.load(std::memory_order_acquire); }

  template <class Make>
  const T& get(Job& job, Make make) {
    if (const T* made = ready()) return *made;
    lock_.lock(job);
    const std::scoped_lock lock(std::adopt_lock, lock_);
    if (ready() == nullptr) {
      owned_ = make();
      ready_.store(owned_.get(), std::memory_order_release);
    }
    return *owned_;
  }

 private:
  Lock lock_;
  std::unique_ptr<T> owned_;
  std::atomic<const T*> ready_ = nullptr;
};

}  // namespace ilk
