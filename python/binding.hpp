// What the files of the binding share.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <unistd.h>

#include <string_view>

#include "ilk/matrix.hpp"
#include "ilk/resources.hpp"

namespace ilk::python {

namespace nb = nanobind;

/// Releases the GIL for its lifetime. Unlike nanobind's, it lets Python exit during a long call.
class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      // Python before 3.14 ends a daemon thread here by unwinding, which would abort the process.
      while (true) pause();
    }
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

using InputArray = nb::ndarray<nb::ro>;

/// The rows of a two-dimensional float32 array. `name` is for messages.
MatrixView view_of(const InputArray& array, std::string_view name);
Device device_of(int dlpack_type, int dlpack_id);
/// A NumPy array that shares the memory of a matrix on the host.
nb::ndarray<nb::numpy, float> to_numpy(Matrix matrix);

void bind_resources(nb::module_& module);
void bind_io(nb::module_& module);
void bind_search(nb::module_& module);

}  // namespace ilk::python
