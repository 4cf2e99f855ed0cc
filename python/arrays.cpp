// DLPack tensors as ilk's views, and ilk's matrices and names as Python's.
#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include "binding.hpp"
#include "ilk/error.hpp"

namespace ilk::python {
namespace {

using nb::dlpack::dtype;
using nb::dlpack::dtype_code;

constexpr dtype make_dtype(dtype_code code, std::uint8_t bits) {
  return {.code = static_cast<std::uint8_t>(code), .bits = bits, .lanes = 1};
}

/// NumPy has no bfloat16 to exchange, so its bits travel as uint16. The package converts arrays
/// that really are of that type.
constexpr dtype numpy_bfloat16 = make_dtype(dtype_code::UInt, 16);

constexpr auto dtypes = std::to_array<std::pair<ElementType, dtype>>({
    {ElementType::float32, make_dtype(dtype_code::Float, 32)},
    {ElementType::float64, make_dtype(dtype_code::Float, 64)},
    {ElementType::float16, make_dtype(dtype_code::Float, 16)},
    {ElementType::bfloat16, numpy_bfloat16},
    {ElementType::bfloat16, make_dtype(dtype_code::Bfloat, 16)},
    {ElementType::int8, make_dtype(dtype_code::Int, 8)},
    {ElementType::uint8, make_dtype(dtype_code::UInt, 8)},
    {ElementType::int32, make_dtype(dtype_code::Int, 32)},
});

}  // namespace

Device device_of(int dlpack_type, int dlpack_id) {
  switch (dlpack_type) {
    case nb::device::cpu::value:
    case nb::device::cuda_host::value:
      return Device::cpu();
    case nb::device::cuda::value:
    case nb::device::cuda_managed::value:
      return Device::cuda(dlpack_id);
    default:
      throw InputError("a tensor is on DLPack device type " + std::to_string(dlpack_type) +
                       ": move it to the CPU or to a CUDA GPU");
  }
}

MatrixView view_of(const InputArray& array, std::string_view name) {
  if (array.ndim() != 2) {
    throw InputError(std::string(name) + ": expected a matrix with a vector in each row, found " +
                     std::to_string(array.ndim()) + " axes");
  }
  return columns_of(array, name);
}

MatrixView columns_of(const InputArray& array, std::string_view name) {
  const auto refuse = [&](const std::string& problem) {
    throw InputError(std::string(name) + ": " + problem);
  };
  if (array.ndim() != 1 && array.ndim() != 2) {
    refuse("expected a vector or a matrix, found " + std::to_string(array.ndim()) + " axes");
  }
  const Device device = device_of(array.device_type(), array.device_id());
  const auto* type =
      std::ranges::find(dtypes, array.dtype(), &std::pair<ElementType, dtype>::second);
  if (type == dtypes.end() || (device.is_cuda() && array.dtype() == numpy_bfloat16)) {
    refuse("convert the values to float64, float32, float16, bfloat16, int8, uint8 or int32");
  }
  MatrixView view(array.data(), type->first, static_cast<std::int64_t>(array.shape(0)),
                  array.ndim() == 1 ? 1 : static_cast<std::int64_t>(array.shape(1)), device);
  // The stride of an axis that is never stepped along is arbitrary.
  if (view.rows > 1) view.row_stride = array.stride(0);
  if (view.rows > 0 && view.columns > 1) view.column_stride = array.stride(1);
  return view;
}

HeldRows::HeldRows(nb::handle given, std::string_view name) {
  if (nb::isinstance<RowSource>(given)) {
    input_ = nb::cast<RowSource&>(given);
  } else if (nb::isinstance<Matrix>(given)) {
    sparse_ = nb::cast<const Matrix&>(given);
    input_ = sparse_;
  } else if (nb::try_cast(given, array_, false)) {
    input_ = view_of(array_, name);
  } else {
    throw InputError(std::string(name) + ": this array cannot be shared; pass a NumPy copy of it");
  }
}

dtype dtype_of(ElementType type) {
  return std::ranges::find(dtypes, type, &std::pair<ElementType, dtype>::first)->second;
}

nb::capsule owner_of(const Matrix& matrix) {
  return {new Matrix(matrix), [](void* held) noexcept { delete static_cast<Matrix*>(held); }};
}

nb::object to_numpy(const Matrix& dense, std::size_t axes) {
  const std::array shape{static_cast<std::size_t>(dense.rows()),
                         static_cast<std::size_t>(dense.columns())};
  return nb::cast(nb::ndarray<nb::numpy>(dense.data(), axes, shape.data(), owner_of(dense), nullptr,
                                         dtype_of(dense.type())));
}

nb::object to_python(const Matrix& matrix) {
  return matrix.is_sparse() ? nb::cast(matrix, nb::rv_policy::copy) : to_numpy(matrix, 2);
}

nb::object names_of(const Names* names, const std::optional<HostIds>& rows) {
  if (names == nullptr) return nb::none();
  nb::list texts;
  const std::int64_t count = rows ? std::ssize(span_of(*rows)) : names->size();
  for (std::int64_t at = 0; at < count; ++at) {
    const std::int64_t row = rows ? rows->data()[at] : at;
    if (row < 0 || row >= names->size()) {
      texts.append(nb::none());
      continue;
    }
    // As Python does with file names: bytes that are not UTF-8 survive a round trip.
    const std::string_view name = (*names)[row];
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the size follows
    PyObject* text = PyUnicode_DecodeUTF8(name.data(), std::ssize(name), "surrogateescape");
    if (text == nullptr) throw nb::python_error();
    texts.append(nb::steal(text));
  }
  return texts;
}

}  // namespace ilk::python
