// Checked system calls that poll instead of blocking.
#include "io/descriptor.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <system_error>

#include "ilk/error.hpp"

namespace ilk::io {
namespace {

bool should_retry() { return errno == EINTR || errno == EAGAIN; }

}  // namespace

void refuse_file(std::string_view name, std::string_view action, int code) {
  throw FileError(
      fmt::format("{}: cannot {}: {}", name, action, std::generic_category().message(code)), code);
}

Descriptor::Descriptor(int number, const std::string& name, Job& job) : number_(number), job_(job) {
  if (number < 0 || fstat(number, &status_) != 0) refuse_file(name, "open");
  name_ = name;  // only now, since allocating may change errno
}

// Whoever needs to know that written bytes arrived has asked fsync, so the result adds nothing.
Descriptor::~Descriptor() { static_cast<void>(close(number_)); }

void Descriptor::wait_for(short event) {
  constexpr int patience_ms = 10;
  pollfd request{.fd = number_, .events = event, .revents = 0};
  while (!is_regular()) {
    const int ready = poll(&request, 1, patience_ms);
    if (ready > 0) return;
    if (ready < 0 && !should_retry()) refuse_file(name_, "wait");
    job_.advance();
  }
}

size_t Descriptor::read_some(std::span<char> to, std::optional<int64_t> offset) {
  while (true) {
    wait_for(POLLIN);
    const ssize_t count = offset ? pread(number_, to.data(), to.size(), *offset)
                                 : ::read(number_, to.data(), to.size());
    if (count < 0 && !should_retry()) refuse_file(name_, "read");
    job_.advance(static_cast<double>(std::max<ssize_t>(count, 0)));
    if (count >= 0) return static_cast<size_t>(count);
  }
}

size_t Descriptor::read_at(std::span<char> to, int64_t offset) const {
  size_t filled = 0;
  while (filled < to.size()) {
    const ssize_t count =
        pread(number_, &to[filled], to.size() - filled, offset + static_cast<int64_t>(filled));
    if (count == 0) break;
    if (count < 0 && !should_retry()) refuse_file(name_, "read");
    if (count > 0) filled += static_cast<size_t>(count);
  }
  return filled;
}

void Descriptor::write(std::string_view bytes) {
  // A pipe that polls as writable promises room for PIPE_BUF bytes; more could block.
  const size_t piece = is_regular() ? bytes.size() : PIPE_BUF;
  while (!bytes.empty()) {
    wait_for(POLLOUT);
    const ssize_t count = ::write(number_, bytes.data(), std::min(piece, bytes.size()));
    if (count < 0 && !should_retry()) refuse_file(name_, "write");
    if (count > 0) bytes.remove_prefix(static_cast<size_t>(count));
    job_.advance();
  }
}

}  // namespace ilk::io
