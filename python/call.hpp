// A call into the library: it runs without the GIL, shows its progress and stops on Ctrl-C.
#pragma once

#include <cxxabi.h>
#include <nanobind/nanobind.h>

#include <memory>

#include "ilk/resources.hpp"

namespace ilk::python {

namespace nb = nanobind;

/// The keywords that every job takes.
struct Settings {
  Resources resources;
  nb::object progress;  ///< None, a bool or a callable
};

/// Python before 3.14 ends a daemon thread that wants the GIL during exit by unwinding it. That
/// would abort the process on its way through the library, so the thread waits for the end instead.
[[noreturn]] void wait_for_exit();

/// Runs Python code from any thread that does not hold the GIL.
template <class Work>
void with_gil(const Work& work) {
  // Late in the exit there is no interpreter left to end this thread, and asking would crash.
  if (Py_IsInitialized() == 0 && PyGILState_GetThisThreadState() == nullptr) wait_for_exit();
  PyGILState_STATE state{};
  try {
    state = PyGILState_Ensure();
    work();
  } catch (const abi::__forced_unwind&) {
    wait_for_exit();
  } catch (...) {
    PyGILState_Release(state);
    throw;
  }
  PyGILState_Release(state);
}

/// Releases the GIL for its lifetime, and shows the progress that this thread's jobs report.
class Call {
 public:
  /// Shows nothing.
  Call();
  explicit Call(const Settings& settings);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call();

  /// The callback in every `Resources`. It holds no state, as indexes and sources keep copies of it
  /// that outlive the call.
  static void report(const Progress& progress);
  /// Erases the bar until the next report, since the caller's code may print. Needs the GIL.
  void hide_bar();

 private:
  class Display;
  explicit Call(nb::handle progress);

  nb::handle progress_;
  std::unique_ptr<Display> display_;
  Call* outer_;  ///< a callback may call ilk in turn
  PyThreadState* state_;
};

/// Returns what `work` does, having run it within a `Call`.
template <class Work>
auto run(const Settings& settings, const Work& work) {
  const Call call(settings);
  return work();
}

}  // namespace ilk::python
