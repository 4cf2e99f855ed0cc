// Tells a lock's holder from its ghost by counting forks.
#include "core/lock.hpp"

#include <pthread.h>

#include <chrono>
#include <thread>

namespace ilk {
namespace {

std::atomic<unsigned> generation = 1;

// At load time, since a fork could catch another thread inside a function's static initialiser.
[[maybe_unused]] const int watching = pthread_atfork(nullptr, nullptr, [] { ++generation; });

}  // namespace

bool Lock::try_lock() {
  const unsigned own = generation;
  return holder_.exchange(own, std::memory_order_acquire) != own;
}

void Lock::lock() {
  while (!try_lock()) std::this_thread::yield();
}

void Lock::lock(Job& job) {
  for (; !try_lock(); job.advance()) std::this_thread::sleep_for(std::chrono::microseconds(50));
}

}  // namespace ilk
