// Adds up the query's columns with their stored values, in any order.
#include "search/cpu/sparse/refiner.hpp"

#include <algorithm>

#include "core/csr.hpp"
#include "core/transfer.hpp"

namespace ilk::knn {
namespace {

/// A row for each slot, with an entry for each position that has its column.
std::unique_ptr<Matrix> make_columns(const RowSet& items, const Block& block) {
  // This runs on a helper, within a loop of the search's own job.
  const Resources alone{.threads = 1};
  Job job(alone);
  std::vector<int64_t> rows = block.rows;
  const Matrix copy = copy_to(Device::cpu(), items.pick(rows), job);
  MatrixView by_slot = copy;
  by_slot.columns = std::ssize(block.slots);
  for (std::int32_t& index :
       std::span(const_cast<std::int32_t*>(by_slot.indices), by_slot.entries()))
    index = static_cast<std::int32_t>(block.find(index));
  return std::make_unique<Matrix>(transpose_csr(by_slot, job));
}

/// Null until the scoring that they would have spared has paid for them, and under a limit that is
/// not ample.
const Matrix* columns_of(const Visit& visit, const Block& block, int64_t spared) {
  Block::Values& values = *block.values;
  if (const Matrix* ready = values.by_column.ready()) return ready;
  const size_t all = visit.postings->bytes() + (3 * visit.items.bytes()) +
                     (visit.job.threads() * bytes_of<double>(std::ssize(block.rows)));
  if (all > visit.job.memory_limit() / 4) return nullptr;
  if (values.rent.fetch_add(spared) + spared < 8 * block.entries) return nullptr;
  return &values.by_column.get(visit.job, [&] { return make_columns(visit.items, block); });
}

std::vector<double> products(const MatrixView& columns, const Block& block,
                             const SparseScorer& query) {
  std::vector<double> sums(block.rows.size());
  with_real(columns.type, [&]<class T>(T) {
    const auto* values = static_cast<const T*>(columns.data);
    for (const SparseScorer::Term term : query.terms()) {
      const size_t slot = block.find(term.column);
      for (int64_t at = columns.offsets[slot]; at < columns.offsets[slot + 1]; ++at)
        sums[columns.indices[at]] += term.value * values[at];
    }
  });
  return sums;
}

}  // namespace

int64_t refine(const Visit& visit, const Block& block, const SparseScorer& query, int64_t work,
               std::span<std::uint32_t> positions) {
  const int64_t count = std::ssize(positions);
  if (count < (4 * visit.k) + 64) return count;
  // In entries scored.
  const int64_t rows = std::ssize(block.rows);
  const int64_t spared = (count * (8 + (block.entries / rows))) - work - (rows / 8);
  const Matrix* columns = spared > 0 ? columns_of(visit, block, spared) : nullptr;
  if (columns == nullptr) return count;

  std::vector<double> levels = products(*columns, block, query);
  TopK best(visit.k);
  for (const std::uint32_t position : positions) {
    double& level = levels[position];
    if (visit.metric != Metric::ip) {
      const double norm = visit.postings->norms[block.row_at(position)];
      if (visit.metric == Metric::l2) level -= norm * norm / 2;
      if (visit.metric == Metric::cosine && norm > 0) level /= norm;
    }
    best.offer({level, position});
  }
  const double both = query.norm() + block.norm;
  const double size = visit.metric == Metric::l2 ? both * both : query.norm() * block.norm;
  const double slack = 4 * rounding_of(std::ssize(query.terms()) + block.longest) * size;
  const double low = best.threshold() - (2 * slack);
  const auto is_beaten = [&](std::uint32_t position) { return levels[position] < low; };
  return count - std::ssize(std::ranges::remove_if(positions, is_beaten));
}

}  // namespace ilk::knn
