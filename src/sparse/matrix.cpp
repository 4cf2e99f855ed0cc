// The public sparse matrix: it checks operands, and lays itself out for each kind on first use.
#include <fmt/format.h>

#include <array>

#include "core/budget.hpp"
#include "core/buffer.hpp"
#include "core/csr.hpp"
#include "core/lock.hpp"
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

void require_cpu(Device device) {
  if (device.is_cuda())
    throw DeviceError(
        "sparse products run on the CPU only: use host memory, and the device cpu or auto");
}

}  // namespace

class SparseMatrix::State {
 public:
  State(const MatrixView& given, SparseOptions its_options) : options(std::move(its_options)) {
    require_cpu(options.resources.device);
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

  const sparse::Layout& layout(bool transposed, ElementType type, int64_t dense_columns, Job& job) {
    const MatrixView& all = rows(transposed, type, job);
    Side& its = side(transposed, type);
    const bool vector = dense_columns == 1;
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

  [[nodiscard]] size_t bytes() const {
    const auto exactly = [](const MatrixView& of) {
      return csr_bytes(of.rows, of.entries(), of.type);
    };
    size_t all = exactly(own);
    for (const Side& its : sides_) {
      if (const Matrix* rows = its.rows.ready()) all += exactly(*rows);
      for (const auto& pair : its.layouts) {
        for (const auto& layout : pair)
          all += layout.ready() != nullptr ? layout.ready()->bytes() : 0;
      }
    }
    return all;
  }

  SparseOptions options;
  Matrix own;

 private:
  /// The matrix or its transpose, in one type.
  struct Side {
    Once<Matrix> rows;
    Once<sparse::Layout> layouts[2][2];  ///< by whether for vectors, and whether packed
  };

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
  Matrix product(allocate_result(matrix_bytes(rows(), dense.columns, type)), rows(), dense.columns,
                 Device::cpu(), type);
  multiply(dense, product.data());
  return product;
}

void SparseMatrix::multiply(const MatrixView& dense, void* product,
                            const Resources* resources) const {
  check_operand(dense, rows(), columns());
  Job job(resources != nullptr ? *resources : state_->options.resources);
  require_cpu(job.resources().device);
  require_cpu(dense.device);
  if (rows() == 0 || dense.columns == 0) return;
  const ElementType type = product_type(dense.type);
  if (product == nullptr || reinterpret_cast<std::uintptr_t>(product) % size_of(type) != 0) {
    throw InputError("the place for the product is a null pointer, or not aligned");
  }
  const sparse::Layout& layout = state_->layout(transposed_, type, dense.columns, job);
  job.begin("multiplying", 1);
  if (dense.type == type && (dense.columns == 1 ? dense.row_stride : dense.column_stride) == 1) {
    layout.multiply(dense, {product, dense.columns}, job);
    return;
  }
  // Any other operand is copied, as many columns at a time as fit.
  const size_t each = std::max<size_t>(dense.rows * size_of(type), 1);
  const int64_t least = std::min<int64_t>(dense.columns, 4);
  require_memory(Device::cpu(), least * each, "the product", job);
  const int64_t most = grant_units(
      Device::cpu(), {.wanted = dense.columns, .each = each, .share = 0.75, .reserve = 0}, job);
  const int64_t steps = ceil_div(dense.columns, std::max(most, least));
  job.value_units(1 / static_cast<double>(steps));
  for (int64_t step = 0; step < steps; ++step) {
    const int64_t first = step * dense.columns / steps;
    MatrixView some = dense;
    some.data = dense.row<char>(0) +
                (first * dense.column_stride * static_cast<int64_t>(size_of(dense.type)));
    some.columns = ((step + 1) * dense.columns / steps) - first;
    layout.multiply(copy_as(type, some, job),
                    {static_cast<char*>(product) + (first * size_of(type)), dense.columns}, job);
  }
}

void SparseMatrix::prepare(int64_t dense_columns, ElementType dense_type,
                           const Resources* resources) const {
  if (dense_columns < 1) {
    throw InputError(fmt::format("an operand has 1 column or more, not {}", dense_columns));
  }
  Job job(resources != nullptr ? *resources : state_->options.resources);
  require_cpu(job.resources().device);
  state_->layout(transposed_, product_type(dense_type), dense_columns, job);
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
size_t SparseMatrix::gpu_bytes() const { return 0; }

}  // namespace ilk
