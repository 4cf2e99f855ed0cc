// Buffers and unpacks an input, in pieces small enough to cancel between.
#include "io/source.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "ilk/error.hpp"

namespace ilk::io {
namespace {

constexpr size_t buffer_bytes = size_t{128} << 10;  // stays in the L2 cache
constexpr size_t piece_bytes = size_t{1} << 20;

int open_input(const std::filesystem::path& path) {
  if (path == "-") return fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);
  // Without O_NONBLOCK, opening a FIFO would wait for its writer where nothing can cancel it.
  return open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

}  // namespace

std::string input_name(const std::filesystem::path& path) {
  return path == "-" ? "standard input" : path.string();
}

Source::Source(const std::filesystem::path& path, Job& job)
    : name_(input_name(path)), job_(job), file_(std::in_place, open_input(path), name_, job) {
  if (file_->is_regular()) position_ = lseek(file_->number(), 0, SEEK_CUR);
  if (position_ < 0) refuse_file(name_, "seek");
}

Source::Source(std::string name, Job& job, std::function<size_t(std::span<char>)> feed)
    : name_(std::move(name)), job_(job), feed_(std::move(feed)) {}

void Source::unpack() {
  decoder_ = decoder_for(peek(4));
  if (!decoder_) return;
  packed_buffer_ = ahead_;
  packed_buffer_.resize(std::max(buffer_bytes, ahead_.size()));
  packed_ = {packed_buffer_.data(), ahead_.size()};
  ahead_ = {};
}

size_t Source::read_file(std::span<char> to) {
  // A terminal reports its end only once.
  if (ended_) return 0;
  const size_t count = file_ ? file_->read_some(to) : feed_(to);
  position_ += static_cast<int64_t>(count);
  ended_ = count == 0;
  return count;
}

size_t Source::produce(std::span<char> to) {
  to = to.first(std::min(to.size(), piece_bytes));
  if (!decoder_) return read_file(to);
  while (true) {
    if (packed_.empty()) packed_ = {packed_buffer_.data(), read_file(packed_buffer_)};
    const bool starved = packed_.empty();
    std::span<char> room = to;
    if (const char* problem = decoder_->decode(packed_, room)) {
      refuse(fmt::format("cannot unpack the {} stream: {}", decoder_->name(), problem));
    }
    job_.advance();
    if (room.size() < to.size()) return to.size() - room.size();
    if (!starved) continue;
    if (decoder_->complete()) return 0;
    refuse(fmt::format("the {} stream is truncated: copy or download it again", decoder_->name()));
  }
}

std::string_view Source::refill(size_t count) {
  size_t held = ahead_.size();
  if (held > 0) std::memmove(buffer_.data(), ahead_.data(), held);
  buffer_.resize(std::max({buffer_.size(), buffer_bytes, count}));
  while (held < count) {
    const size_t added = produce(std::span(buffer_).subspan(held));
    if (added == 0) break;
    held += added;
  }
  ahead_ = {buffer_.data(), held};
  return ahead_;
}

size_t Source::read(std::span<char> to) {
  size_t filled = ahead_.copy(to.data(), to.size());
  skip(filled);
  while (filled < to.size()) {
    const size_t added = produce(to.subspan(filled));
    if (added == 0) break;
    filled += added;
  }
  return filled;
}

int64_t Source::discard(int64_t count) {
  int64_t done = 0;
  while (done < count && !peek(1).empty()) {
    const int64_t passed = std::min(count - done, std::ssize(ahead_));
    skip(passed);
    done += passed;
  }
  return done;
}

std::optional<int64_t> Source::bytes_left() const {
  if (decoder_ || !file_ || !file_->is_regular()) return {};
  return std::max<int64_t>(file_->status().st_size - position_, 0) + std::ssize(ahead_);
}

void Source::read_at(std::span<char> to, int64_t offset) const {
  if (file_->read_at(to, offset) < to.size()) refuse("the file shrank while it was being read");
}

void Source::refuse(std::string_view problem) const {
  throw InputError(fmt::format("{}: {}", name_, problem));
}

}  // namespace ilk::io
