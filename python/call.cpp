// Passes a job's progress on to a bar or to the caller's function, and runs Python's signal
// handlers.
#include "call.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <string>
#include <utility>

#include "ilk/progress.hpp"

namespace ilk::python {
namespace {

thread_local Call* current_call = nullptr;

bool on_main_thread() { return syscall(SYS_gettid) == getpid(); }

nb::object standard_error() { return nb::module_::import_("sys").attr("stderr"); }

/// Whether a person is likely to see what is written there, rather than a log.
bool is_watched(nb::handle stream) {
  const nb::object modules = nb::module_::import_("sys").attr("modules");
  const nb::object kernel = modules.attr("get")("ipykernel.iostream");
  if (!kernel.is_none() && nb::isinstance(stream, kernel.attr("OutStream"))) return true;
  return nb::hasattr(stream, "isatty") && nb::bool_(stream.attr("isatty")());
}

}  // namespace

void wait_for_exit() {
  while (true) pause();
}

/// A bar on `sys.stderr`, which notebooks replace. Every method needs the GIL.
class Call::Display {
 public:
  explicit Display(bool forced) : forced_(forced) {}

  void show(const Progress& progress) {
    using namespace std::chrono_literals;
    const auto now = ProgressBar::Clock::now();
    const std::string line = bar_.line(progress, width_, now);
    if (now < next_ || (!forced_ && now < start_ + 1s)) return;
    next_ = now + 200ms;
    draw(line);
  }

  void hide() { draw(""); }

 private:
  static int terminal_width() {
    const nb::object size = nb::module_::import_("shutil").attr("get_terminal_size")();
    return nb::cast<int>(size.attr("columns")) - 1;  // a full line would wrap
  }

  void draw(const std::string& line) {
    if (line == shown_) return;
    try {
      const nb::object stream = standard_error();
      if (!forced_ && !is_watched(stream)) return;
      const std::size_t rest = shown_.size() - std::min(shown_.size(), line.size());
      shown_ = line;
      stream.attr("write")("\r" + line + std::string(rest, ' ') + (line.empty() ? "\r" : ""));
      stream.attr("flush")();
    } catch (const nb::python_error& error) {
      // A closed or missing stream is no reason to fail the job. Ctrl-C still is.
      if (!error.matches(PyExc_Exception)) throw;
    }
  }

  bool forced_;
  int width_ = terminal_width();
  ProgressBar bar_;
  ProgressBar::Clock::time_point start_ = ProgressBar::Clock::now();
  ProgressBar::Clock::time_point next_ = start_;
  std::string shown_;
};

Call::Call(nb::handle progress)
    : progress_(progress), outer_(std::exchange(current_call, this)), state_(PyEval_SaveThread()) {}
Call::Call() : Call(nb::handle(Py_False)) {}
Call::Call(const Settings& settings) : Call(settings.progress) {}

Call::~Call() {
  current_call = outer_;
  try {
    PyEval_RestoreThread(state_);
    hide_bar();
  } catch (const nb::python_error& error) {
    // A destructor cannot throw, so a Ctrl-C that arrived just now is made to arrive again.
    if (error.matches(PyExc_KeyboardInterrupt)) PyErr_SetInterrupt();
  } catch (const abi::__forced_unwind&) {
    wait_for_exit();
  }
}

void Call::hide_bar() {
  if (display_) display_->hide();
}

void Call::report(const Progress& progress) {
  Call* call = current_call;
  if (call == nullptr) return;  // one of the library's own threads, reading a source
  // Signal handlers run on the main thread alone, and bars from many threads would garble.
  const bool main = on_main_thread();
  const nb::handle watcher = call->progress_;
  const bool wanted = !watcher.is(Py_False) && (main || !watcher.is_none());
  if (!main && !wanted) return;
  with_gil([&] {
    // Python only notes a signal when it arrives. This runs its handler, and passes on what it
    // raises.
    if (main && PyErr_CheckSignals() != 0) throw nb::python_error();
    if (!wanted) return;
    if (!watcher.is_none() && !watcher.is(Py_True)) {
      watcher(progress.step, progress.done, progress.total);
      return;
    }
    if (!call->display_) call->display_ = std::make_unique<Display>(watcher.is(Py_True));
    call->display_->show(progress);
  });
}

}  // namespace ilk::python
