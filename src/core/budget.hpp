// Sharing out a job's memory limits.
#pragma once

#include <string_view>

#include "core/job.hpp"

namespace ilk {

/// Counts memory against the job's limit for as long as it lives.
class Hold {
 public:
  Hold(Job& job, Device device, size_t bytes = 0) : total_(job.held(device)) { add(bytes); }
  Hold(const Hold&) = delete;
  Hold& operator=(const Hold&) = delete;
  ~Hold() { total_ -= bytes_; }

  void add(size_t bytes) {
    total_ += bytes;
    bytes_ += bytes;
  }

 private:
  size_t& total_;
  size_t bytes_ = 0;
};

/// 0 for a GPU that has only its free memory for a limit.
size_t limit_of(Device device, const Job& job);

/// As much of `wanted` as the limit for `device` leaves beside what the job holds and `reserve`.
size_t grant_memory(Device device, size_t wanted, Job& job, size_t reserve = 0);

/// Throws the `MemoryError` that says how much `purpose` needs, unless `bytes` are left.
void require_memory(Device device, size_t bytes, std::string_view purpose, Job& job);

/// One of the nested buffers of a job. Each takes a share of what is left, so all of them fit.
struct Claim {
  int64_t wanted;  ///< units, such as rows
  size_t each;     ///< bytes
  double share;
  size_t reserve;  ///< what the job's buffers need at the least, which it has required
};

/// From one unit to all that are wanted.
int64_t grant_units(Device device, const Claim& claim, Job& job);

}  // namespace ilk
