// Turns signals into cancellation, and draws the progress line.
#include "cli/console.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>

#include "ilk/error.hpp"
#include "io/output_file.hpp"

namespace ilk::cli {
namespace {

std::atomic<int> caught_signal = 0;

void note_signal(int signal) { caught_signal = signal; }

}  // namespace

// std::signal fails only for a number that is no signal.
void catch_signals() {
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    // What nohup or the shell has set to be ignored stays so.
    if (std::signal(signal, note_signal) == SIG_IGN) std::signal(signal, SIG_IGN);
  }
  // The write then fails instead, and the job unwinds.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
}

void stop_if_signalled() {
  if (caught_signal != 0) throw Cancelled();
}

void end_if_signalled() {
  if (caught_signal != 0) end_by(caught_signal);
}

void end_by(int signal) {
  std::signal(signal, SIG_DFL);
  std::raise(signal);
  _exit(128 + signal);  // a container's first process survives its own signals
}

void say(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }

void print(std::string_view text) {
  const Resources resources{.progress = [](const Progress&) { stop_if_signalled(); }};
  Job job(resources);
  io::OutputFile("-", {}, job).write(text);
}

Console::Console(Resources& resources, bool quiet)
    : quiet_(quiet), show_progress_(!quiet && isatty(STDERR_FILENO) != 0) {
  resources.progress = [this](const Progress& progress) {
    stop_if_signalled();
    if (!show_progress_) return;
    show(progress.total > 0
             ? fmt::format("{} {:.0f}%", progress.step, 100 * progress.done / progress.total)
             : fmt::format("{}...", progress.step));
  };
}

void Console::show(const std::string& line) {
  if (line == shown_) return;
  say(fmt::format("\r{:{}}\r{}", "", shown_.size() + 1, line));
  shown_ = line;
}

void Console::hide_progress() {
  show("");
  show_progress_ = false;
}

void Console::summarise(std::string_view summary) {
  hide_progress();
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start_;
  if (!quiet_) say(fmt::format("{} in {:.3f} s\n", summary, elapsed.count()));
}

}  // namespace ilk::cli
