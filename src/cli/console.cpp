// Turns signals into cancellation, and draws the progress line.
#include "cli/console.hpp"

#include <fmt/format.h>
#include <sys/ioctl.h>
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

int terminal_width() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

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

Resources signals_only(Resources resources) {
  resources.progress = [](const Progress&) { stop_if_signalled(); };
  return resources;
}

std::string counted(std::int64_t count, std::string_view one, std::string_view several) {
  return fmt::format("{} {}", count, count == 1 ? one : several);
}

void say(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }

void print(std::string_view text) {
  const Resources resources = signals_only();
  Job job(resources);
  io::OutputFile("-", {}, job).write(text);
}

Console::Console(Resources& resources, bool quiet)
    : quiet_(quiet), show_progress_(!quiet && isatty(STDERR_FILENO) != 0) {
  resources.progress = [this](const Progress& progress) {
    stop_if_signalled();
    // Room is left for the ^C that a terminal echoes, since a line that wraps cannot be redrawn.
    if (show_progress_) show(bar_.line(progress, terminal_width() - 3));
  };
}

void Console::show(const std::string& line) {
  if (line == shown_) return;
  say(fmt::format("\r{:{}}\r{}", "", shown_.size() + 2, line));
  shown_ = line;
}

void Console::hide_progress() {
  show("");
  show_progress_ = false;
}

void Console::warn(std::string_view warning) {
  show("");
  say(fmt::format("ilk: warning: {}\n", warning));
}

void Console::summarise(std::string_view summary) {
  hide_progress();
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start_;
  if (!quiet_) say(fmt::format("{} in {:.3f} s\n", summary, elapsed.count()));
}

}  // namespace ilk::cli
