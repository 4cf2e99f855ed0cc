// The program's side of a running job: signals, and what it says on standard error.
#pragma once

#include <chrono>
#include <string>
#include <string_view>

#include "ilk/progress.hpp"
#include "ilk/resources.hpp"

namespace ilk::cli {

/// Makes SIGINT, SIGTERM and SIGHUP ask the job to stop, so that it can clean up first.
void catch_signals();
/// Throws `Cancelled` if one of them has arrived.
void stop_if_signalled();
/// Ends the process by the signal that has arrived, if any, as a calling shell needs to see.
void end_if_signalled();
void end_by(int signal);

/// The same resources, with a progress callback that shows nothing and only obeys signals.
Resources signals_only(Resources resources = {});

/// "1 query", "2 queries".
std::string counted(std::int64_t count, std::string_view one, std::string_view several);

/// Writes to standard error. If that fails there is nowhere left to say so.
void say(std::string_view text);
/// Writes to standard output, and throws if that fails.
void print(std::string_view text);

/// Shows a job's progress on a terminal, and its summary.
class Console {
 public:
  /// Sets `resources.progress`, which must not be called once the console is gone.
  Console(Resources& resources, bool quiet);
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;
  ~Console() { show(""); }

  /// Shows no more progress, as output may be about to reach the same terminal.
  void hide_progress();
  /// Shows even where the console is quiet.
  void warn(std::string_view warning);
  /// Adds the time since the console was made.
  void summarise(std::string_view summary);

 private:
  void show(const std::string& line);

  bool quiet_;
  bool show_progress_;
  ProgressBar bar_;
  std::string shown_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace ilk::cli
