// The public sparse matrix: it checks operands, and lays itself out for each kind on first use.
#include <fmt/format.h>

#include <array>

#include "core/budget.hpp"
#include "core/buffer.hpp"
#include "core/csr.hpp"
#include "core/lock.hpp"
#include "core/plugin.hpp"
#include "core/simd.hpp"
#include "core/text.hpp"
#include "core/transfer.hpp"
#include "sparse/kernels.hpp"

namespace ilk {
namespace {

/// With narrower rows of the dense operand, panels save no loads that matter.
constexpr size_t least_panel_bytes = 128;

void check_operand(const MatrixView& dense, int64_t rows, int64_t columns) {
  if (dense.is_sparse()) throw InputError("the other operand of a sparse product must be dense");
  if (dense.rows != columns || dense.columns < 0) {
    throw InputError(fmt::format("cannot multiply {} x {} by {} x {}: the operand needs {} rows",
                                 rows, columns, dense.rows, dense.columns, columns));
  }
  if (dense.entries() > 0 && dense.data == nullptr)
    throw InputError("the operand is a null pointer");
  if (reinterpret_cast<std::uintptr_t>(dense.data) % size_of(dense.type) != 0) {
    throw InputError(fmt::format("the operand's {} values are not aligned", to_string(dense.type)));
  }
}

/// Each has layouts of its own.
constexpr int most_gpus = 32;

/// A product runs where its operand is, unless `request` names a device.
Device runner_for(Device request, Device operand) {
  const bool follows =
      request.kind == Device::Kind::automatic || (request == Device::cuda() && operand.is_cuda());
  const Device runner = usable_device(follows ? operand : request);
  if (runner.is_cuda() && operand.is_cuda() && runner != usable_device(operand)) {
    throw InputError(fmt::format(
        "the operand is on {}, but the product runs on {}: move it, or choose that device",
        to_string(operand), to_string(runner)));
  }
  if (runner.index >= most_gpus)
    throw DeviceError(fmt::format("sparse products take the first {} GPUs", most_gpus));
  return runner;
}

void multiply_on_cpu(const sparse::Layout& layout, const MatrixView& dense, ElementType type,
                     void* product, Job& job) {
  const sparse::Product whole{.data = product, .stride = dense.columns};
  if (!dense.device.is_cuda() && dense.type == type &&
      (dense.columns == 1 ? dense.row_stride : dense.column_stride) == 1)
    return layout.multiply(dense, whole, job);
  sparse::for_column_runs(dense, type, whole,
                          {.device = Device::cpu(), .bytes = dense.rows * size_of(type)}, job,
                          [&](const MatrixView& some, const sparse::Product& part) {
                            layout.multiply(copy_as(type, some, job), part, job);
                          });
}

}  // namespace

class SparseMatrix::State {
 public:
  State(const MatrixView& given, SparseOptions its_options) : options(std::move(its_options)) {
    usable_device(options.resources.device);
    Job job(options.resources);
    job.begin("indexing", 0);
    if (given.rows < 0 || given.columns < 0 ||
        std::max(given.rows, given.columns) > max_sparse_columns) {
      throw InputError(fmt::format("the matrix is {} x {}, but a sparse one has 0 to {} of each",
                                   given.rows, given.columns, max_sparse_columns));
    }
    if (!given.is_sparse()) check_operand(given, 0, given.rows);
    own = given.is_sparse() ? tidy_csr(given, "the matrix", job) : to_csr(given, job);
    if (options.copy && own.view().offsets == given.offsets) own = copy_to(Device::cpu(), own, job);
  }

  const Matrix& rows(bool transposed, ElementType type, Job& job) {
    if (!transposed && type == own.type()) return own;
    return side(transposed, type).rows.get(job, [&] {
      require_memory(
          Device::cpu(),
          csr_bytes(transposed ? 2 * own.columns() : own.rows(), own.view().entries(), type),
          transposed ? "the transpose" : "a float64 copy", job);
      return std::make_unique<Matrix>(type == own.type()
                                          ? transpose_csr(own, job)
                                          : copy_as(type, rows(transposed, own.type(), job), job));
    });
  }

  const sparse::Layout& layout(bool transposed, ElementType type, int64_t dense_columns,
                               Device device, Job& job) {
    const MatrixView& all = rows(transposed, type, job);
    Side& its = side(transposed, type);
    const bool vector = dense_columns == 1;
    if (device.is_cuda()) {
      return its.on_gpus[device.index][vector].get(job, [&] {
        job.begin("indexing", 0);
        return cuda_plugin().sparse_layout(all, vector, options.reorder, device, job);
      });
    }
    // Packed slices can take a few times the room of the rows.
    const size_t room = 3 * bytes_of(all);
    const bool packs = options.format == SparseFormat::hybrid &&
                       (vector || dense_columns * size_of(type) >= least_panel_bytes) &&
                       (its.layouts[vector][1].ready() != nullptr ||
                        grant_memory(Device::cpu(), room, job) == room);
    return its.layouts[vector][packs].get(job, [&] {
      job.begin("indexing", 0);
      choose_instruction_set();
      const SparseFormat format = packs ? SparseFormat::hybrid : SparseFormat::csr;
      return vector ? sparse::lay_out_for_vectors(all, format, job)
                    : sparse::lay_out_for_matrices(all, format, options.reorder, job);
    });
  }

  /// Packs for that GPU if there is room. A refusal stands, so that the products keep their bits.
  bool fits(bool transposed, ElementType type, int64_t dense_columns, Device gpu, Job& job) {
    std::atomic<bool>& refused = side(transposed, type).refused[dense_columns == 1];
    try {
      if (!refused) layout(transposed, type, dense_columns, gpu, job);
    } catch (const MemoryError&) {
      refused = true;
    }
    return !refused;
  }

  [[nodiscard]] size_t bytes() const {
    const auto exactly = [](const MatrixView& of) {
      return csr_bytes(of.rows, of.entries(), of.type);
    };
    size_t all = exactly(own);
    for (const Side& its : sides_) {
      if (const Matrix* rows = its.rows.ready()) all += exactly(*rows);
      all += packed_bytes(its.layouts);
    }
    return all;
  }

  [[nodiscard]] size_t gpu_bytes() const {
    size_t all = 0;
    for (const Side& its : sides_) all += packed_bytes(its.on_gpus);
    return all;
  }

  SparseOptions options;
  Matrix own;

 private:
  /// The matrix or its transpose, in one type.
  struct Side {
    Once<Matrix> rows;
    Once<sparse::Layout> layouts[2][2];          ///< by whether for vectors, and whether packed
    Once<sparse::Layout> on_gpus[most_gpus][2];  ///< by GPU, and whether for vectors
    std::atomic<bool> refused[2]{};
  };

  static size_t packed_bytes(std::span<const Once<sparse::Layout>[2]> pairs) {
    size_t all = 0;
    for (const auto& pair : pairs) {
      for (const auto& layout : pair)
        all += layout.ready() != nullptr ? layout.ready()->bytes() : 0;
    }
    return all;
  }

  Side& side(bool transposed, ElementType type) {
    return sides_[(transposed ? 2 : 0) + (type == own.type() ? 0 : 1)];
  }

  std::array<Side, 4> sides_;
};

SparseFormat parse_sparse_format(std::string_view text) {
  for (const SparseFormat format : {SparseFormat::hybrid, SparseFormat::csr}) {
    if (ascii_lower(text) == to_string(format)) return format;
  }
  throw InputError(fmt::format("unknown sparse format '{}': use hybrid or csr", text));
}

std::string_view to_string(SparseFormat format) {
  return format == SparseFormat::hybrid ? "hybrid" : "csr";
}

SparseMatrix::SparseMatrix(const MatrixView& rows, const SparseOptions& options)
    : state_(std::make_shared<State>(rows, options)) {}

Matrix SparseMatrix::multiply(const MatrixView& dense) const {
  check_operand(dense, rows(), columns());
  const ElementType type = product_type(dense.type);
  const Device place = usable_device(dense.device);
  const size_t bytes = matrix_bytes(rows(), dense.columns, type);
  Matrix product(place.is_cuda() ? allocate(place, bytes, Job(state_->options.resources))
                                 : allocate_result(bytes),
                 rows(), dense.columns, place, type);
  // No queued work may use the product when it is freed.
  const auto wait = [&] {
    if (place.is_cuda()) wait_for(place, Job(state_->options.resources));
  };
  try {
    multiply(dense, product.data());
  } catch (...) {
    wait();
    throw;
  }
  wait();
  return product;
}

void SparseMatrix::multiply(const MatrixView& dense, void* product,
                            const Resources* resources) const {
  check_operand(dense, rows(), columns());
  Job job(resources != nullptr ? *resources : state_->options.resources);
  Device runner = runner_for(job.resources().device, dense.device);
  if (rows() == 0 || dense.columns == 0) return;
  const ElementType type = product_type(dense.type);
  if (product == nullptr || reinterpret_cast<std::uintptr_t>(product) % size_of(type) != 0) {
    throw InputError("the place for the product is a null pointer, or not aligned");
  }
  if (runner.is_cuda() && !job.resources().device.is_cuda() &&
      !state_->fits(transposed_, type, dense.columns, runner, job))
    runner = Device::cpu();
  const sparse::Layout& layout = state_->layout(transposed_, type, dense.columns, runner, job);
  job.begin("multiplying", 1);
  if (runner.is_cuda()) return layout.multiply(dense, {product, dense.columns}, job);
  if (!dense.device.is_cuda()) return multiply_on_cpu(layout, dense, type, product, job);

  MatrixView far = dense;
  far.device = usable_device(dense.device);
  const Matrix made(rows(), dense.columns, type);
  multiply_on_cpu(layout, far, type, made.data(), job);
  copy_bytes(product, far.device, made.data(), runner, bytes_of(made), job);
}

void SparseMatrix::prepare(int64_t dense_columns, ElementType dense_type,
                           const Resources* resources) const {
  if (dense_columns < 1) {
    throw InputError(fmt::format("an operand has 1 column or more, not {}", dense_columns));
  }
  Job job(resources != nullptr ? *resources : state_->options.resources);
  state_->layout(transposed_, product_type(dense_type), dense_columns,
                 runner_for(job.resources().device, Device::cpu()), job);
}

SparseMatrix SparseMatrix::transposed() const {
  SparseMatrix other = *this;
  other.transposed_ = !transposed_;
  return other;
}

Matrix SparseMatrix::csr() const {
  Job job(state_->options.resources);
  return copy_to(Device::cpu(), state_->rows(transposed_, type(), job), job);
}

int64_t SparseMatrix::rows() const {
  return transposed_ ? state_->own.columns() : state_->own.rows();
}
int64_t SparseMatrix::columns() const {
  return transposed_ ? state_->own.rows() : state_->own.columns();
}
int64_t SparseMatrix::entries() const { return state_->own.view().entries(); }
ElementType SparseMatrix::type() const { return state_->own.type(); }
ElementType SparseMatrix::product_type(ElementType dense_type) const {
  return real_type(common_type(type(), dense_type));
}
size_t SparseMatrix::bytes() const { return state_->bytes(); }
size_t SparseMatrix::gpu_bytes() const { return state_->gpu_bytes(); }

}  // namespace ilk
