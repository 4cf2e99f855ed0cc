// The extension module, and the Python exception for each of ilk's.
#include "binding.hpp"
#include "ilk/error.hpp"

namespace ilk::python {
namespace {

// Messages quote files, whose names and contents need not be UTF-8.
nb::object message_of(const Error& error) {
  return nb::bytes(error.what()).attr("decode")("utf-8", "backslashreplace");
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const InputError& error) {
    PyErr_SetObject(PyExc_ValueError, message_of(error).ptr());
  } catch (const FileError& error) {
    PyErr_SetObject(PyExc_OSError, nb::make_tuple(error.code(), message_of(error)).ptr());
  } catch (const MemoryError& error) {
    PyErr_SetObject(PyExc_MemoryError, message_of(error).ptr());
  }
}

}  // namespace
}  // namespace ilk::python

NB_MODULE(_core, module) {             // NOLINT(performance-unnecessary-value-param)
  nanobind::set_leak_warnings(false);  // a daemon thread may hold an index when Python exits
  nanobind::register_exception_translator(ilk::python::translate);
  ilk::python::bind_resources(module);
  ilk::python::bind_csr(module);
  ilk::python::bind_io(module);
  ilk::python::bind_ids(module);
  ilk::python::bind_index(module);
  ilk::python::bind_search(module);
  ilk::python::bind_sparse(module);
}
