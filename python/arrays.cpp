// DLPack tensors as ilk's views, and ilk's matrices as NumPy arrays.
#include <string>

#include "binding.hpp"
#include "ilk/error.hpp"

namespace ilk::python {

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
  const auto refuse = [&](const std::string& problem) {
    throw InputError(std::string(name) + ": " + problem);
  };
  if (array.ndim() != 2) {
    refuse("expected a matrix with a vector in each row, found " + std::to_string(array.ndim()) +
           " axes");
  }
  if (array.dtype() != nb::dtype<float>()) refuse("the values are not float32: convert them first");
  if (array.size() > 0 && array.shape(1) > 1 && array.stride(1) != 1) {
    refuse("the values of a row are not adjacent: pass a contiguous copy");
  }
  MatrixView view(
      static_cast<const float*>(array.data()), static_cast<std::int64_t>(array.shape(0)),
      static_cast<std::int64_t>(array.shape(1)), device_of(array.device_type(), array.device_id()));
  if (view.rows > 1) view.row_stride = array.stride(0);
  return view;
}

nb::ndarray<nb::numpy, float> to_numpy(Matrix matrix) {
  auto* kept = new Matrix(std::move(matrix));
  const nb::capsule owner(kept, [](void* held) noexcept { delete static_cast<Matrix*>(held); });
  return {kept->values().data(),
          {static_cast<std::size_t>(kept->rows()), static_cast<std::size_t>(kept->columns())},
          owner};
}

}  // namespace ilk::python
