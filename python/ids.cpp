// Flattens a list of ids for each query, which Python itself would take as long over as the search.
#include <cstring>
#include <string>

#include "binding.hpp"
#include "ilk/error.hpp"

namespace ilk::python {
namespace {

template <class T>
void append_strided(const Py_buffer& view, std::vector<std::int64_t>& ids) {
  for (Py_ssize_t at = 0; at < view.shape[0]; ++at) {
    T id = 0;
    std::memcpy(&id, static_cast<const char*>(view.buf) + (at * view.strides[0]), sizeof id);
    ids.push_back(id);
  }
}

/// Returns false unless `list` is a one-axis array of int32 or int64 in host memory.
bool append_array(nb::handle list, std::vector<std::int64_t>& ids) {
  Py_buffer view;
  if (PyObject_CheckBuffer(list.ptr()) == 0 ||
      PyObject_GetBuffer(list.ptr(), &view, PyBUF_RECORDS_RO) != 0) {
    PyErr_Clear();
    return false;
  }
  const std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> release(&view, PyBuffer_Release);
  const std::string_view format = view.format;
  if (view.ndim != 1 || (format != "i" && format != "l" && format != "q")) return false;
  (view.itemsize == 4 ? append_strided<std::int32_t> : append_strided<std::int64_t>)(view, ids);
  return true;
}

[[noreturn]] void refuse(const std::string& place, const char* expected, nb::handle found) {
  PyErr_Clear();
  throw InputError(place + ": expected " + expected + ", found " + nb::repr(found).c_str());
}

/// `place()` names the list in messages.
template <class Place>
void append_ids(nb::handle given, std::vector<std::int64_t>& ids, const Place& place) {
  if (append_array(given, ids)) return;
  const bool plain = PyList_Check(given.ptr()) || PyAnySet_Check(given.ptr());
  // Tensors give up their values far faster all at once.
  const nb::object list =
      !plain && nb::hasattr(given, "tolist") ? given.attr("tolist")() : nb::borrow(given);
  if (!plain && !nb::isinstance<nb::iterable>(list)) refuse(place(), "a list of ids", given);
  for (const nb::handle entry : list) {
    const std::int64_t id = PyLong_AsLongLong(entry.ptr());
    if (PyBool_Check(entry.ptr()) || (id == -1 && PyErr_Occurred() != nullptr)) {
      refuse(place(), "an integer id that fits int64", entry);
    }
    ids.push_back(id);
  }
}

nb::object gather_ids(nb::handle list, const nb::str& name) {
  std::vector<std::int64_t> ids;
  append_ids(list, ids, [&] { return std::string(name.c_str()); });
  return to_numpy(std::move(ids));
}

nb::tuple gather_lists(const nb::iterable& lists, const nb::str& name) {
  std::vector<std::int64_t> ids;
  std::vector<std::int64_t> offsets{0};
  for (const nb::handle list : lists) {
    append_ids(list, ids, [&] {
      return std::string(name.c_str()) + ": query " + std::to_string(offsets.size() - 1);
    });
    offsets.push_back(std::ssize(ids));
  }
  return nb::make_tuple(to_numpy(std::move(ids)), to_numpy(std::move(offsets)));
}

}  // namespace

void bind_ids(nb::module_& module) {
  module.def("gather_ids", gather_ids);
  module.def("gather_lists", gather_lists);
}

}  // namespace ilk::python
