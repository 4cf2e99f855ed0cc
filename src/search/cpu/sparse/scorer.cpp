// Sums the terms of two sparse rows in the reference's lanes.
#include "search/cpu/sparse/scorer.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "core/csr.hpp"
#include "search/kernels.hpp"

namespace ilk::knn {
namespace {

class Lanes {
 public:
  // Spelled out, as GCC would call on a string instruction that takes longer than a short row.
  Lanes() {
#pragma GCC unroll 32
    for (double& sum : sums_) sum = 0;
  }

  void add(std::int32_t column, double term) { sums_[column & (sum_lanes - 1)] += term; }

  [[nodiscard]] double total() const {
    std::array<double, 4> quarter{};
    for (int i = 0; i < 4; ++i) {
      const double* lane = &sums_[i];
      quarter[i] = ((lane[0] + lane[16]) + (lane[8] + lane[24])) +
                   ((lane[4] + lane[20]) + (lane[12] + lane[28]));
    }
    return (quarter[0] + quarter[2]) + (quarter[1] + quarter[3]);
  }

 private:
  std::array<double, sum_lanes> sums_;
};

}  // namespace

double sparse_squares(const RowSet& rows, int64_t row) {
  return with_real(rows.type(), [&]<class T>(T) {
    const auto* values = static_cast<const T*>(rows.stored.data);
    Lanes lanes;
    for (int64_t at = rows.first_entry(row), end = rows.end_entry(row); at < end; ++at)
      lanes.add(rows.stored.indices[at], double{values[at]} * values[at]);
    return lanes.total();
  });
}

void check_sparse_rows(const RowSet& rows, int64_t first, int64_t end) {
  if (first == end) return;
  const auto all_modest = [&]<class T>(T) {
    const T limit = std::min<double>(std::numeric_limits<T>::max(), 1e140);
    const auto* values = static_cast<const T*>(rows.stored.data);
    int others = 0;
    for (int64_t at = rows.first_entry(first), stop = rows.end_entry(end - 1); at < stop; ++at)
      others |= std::abs(values[at]) <= limit ? 0 : 1;
    return others == 0;
  };
  if (rows.picked == nullptr && with_real(rows.type(), all_modest)) return;
  for (int64_t row = first; row < end; ++row) {
    if (!is_scorable(sparse_squares(rows, row))) throw Unscorable();
  }
}

void SparseScorer::load(const MatrixView& queries, int64_t query) {
  for (size_t i = 1; i <= count_ && shift_ != 0; ++i)
    slots_[hash_column(terms_[i].column) >> shift_] = 0;
  shift_ = 0;
  count_ = 0;
  const int64_t first = queries.offsets[query];
  const int64_t end = queries.offsets[query + 1];
  if (std::ssize(terms_) < end - first + 2) terms_.resize(end - first + 2);
  Lanes lanes;
  bool whole = true;
  with_real(queries.type, [&]<class T>(T) {
    for (int64_t at = first; at < end; ++at) {
      const double value = static_cast<const T*>(queries.data)[at];
      terms_[count_ + 1] = {.column = queries.indices[at], .value = value};
      count_ += value != 0 ? 1 : 0;
      lanes.add(queries.indices[at], value * value);
      whole = whole && is_integer(value);
    }
  });
  terms_[count_ + 1] = {.column = INT32_MAX};
  squares_ = lanes.total();
  if (!is_scorable(squares_)) throw Unscorable();
  norm_ = std::sqrt(squares_);
  whole_ = whole && squares_ < whole_squares;
}

// So few slots are taken that a second look is rare, and the branch for it is predicted.
void SparseScorer::fill_slots() {
  const int bits = std::clamp<int>(
      std::bit_width(std::max(std::min<size_t>(16 * count_, 1 << 16), 2 * count_)), 11, 31);
  slots_.resize(std::max(slots_.size(), size_t{1} << bits));
  shift_ = 32 - bits;
  for (std::uint32_t i = 1; i <= count_; ++i)
    terms_[i].next = std::exchange(slots_[hash_column(terms_[i].column) >> shift_], i);
}

template <class T>
double SparseScorer::product(const std::int32_t* columns, const T* values, int64_t count) {
  const Term* terms = terms_.data();
  const std::uint32_t* slots = slots_.data();
  const int shift = shift_;
  const size_t most = std::min<size_t>(count, count_) + 1;
  if (shared_.size() < most) shared_.resize(most);
  Term* const shared = shared_.data();
  size_t found = 0;
  for (int64_t i = 0; i < count; ++i) {
    const std::int32_t column = columns[i];
    const Term* term = terms + slots[hash_column(column) >> shift];
    if (term->next != 0) [[unlikely]] {
      while (term->column != column && term->next != 0) term = terms + term->next;
    }
    shared[found].column = column;
    shared[found].value = term->value * values[i];
    found += term->column == column ? 1 : 0;
  }
  // Two terms have one sum, in any lanes.
  if (found <= 2)
    return 0.0 + (found > 0 ? shared[0].value : 0) + (found > 1 ? shared[1].value : 0);
  Lanes lanes;
  for (const Term& term : std::span(shared, found)) lanes.add(term.column, term.value);
  return lanes.total();
}

template <class T>
double SparseScorer::squared_distance(const std::int32_t* columns, const T* values,
                                      int64_t count) const {
  Lanes lanes;
  const Term* term = terms_.data() + 1;
  for (int64_t i = 0; i < count;) {
    // Products with 0 or 1 choose without a branch, which would be a coin toss.
    const int own = term->column <= columns[i] ? 1 : 0;
    const int other = columns[i] <= term->column ? 1 : 0;
    const double difference = (term->value * own) - (double{values[i]} * other);
    lanes.add(std::min(term->column, columns[i]), difference * difference);
    term += own;
    i += other;
  }
  for (; term->column != INT32_MAX; ++term) lanes.add(term->column, term->value * term->value);
  return lanes.total();
}

// The expanded square takes only the row's entries, not the query's too. It rules out most rows,
// and for integers it is exact.
template <class T>
double SparseScorer::squared_distance_within(double bar, const std::int32_t* columns,
                                             const T* values, int64_t count) {
  double squares = 0;
  for (const double value : std::span(values, count)) squares += value * value;
  const double expanded = squares_ + squares - (2 * product(columns, values, count));
  if (whole_ && squares < whole_squares && std::all_of(values, values + count, is_integer))
    return expanded;
  const double error =
      (2 * rounding_of(count + std::ssize(terms())) * (squares_ + squares)) + 1e-290;
  if (expanded - error > bar * bar) return std::numeric_limits<double>::infinity();
  return squared_distance(columns, values, count);
}

void SparseScorer::keys(Metric metric, const RowSet& items, const double* norms,
                        std::span<const int64_t> rows, double bar, double* keys) {
  if (shift_ == 0) fill_slots();
  with_real(items.type(), [&]<class T>(T) {
    const std::int32_t* columns = items.stored.indices;
    const auto* values = static_cast<const T*>(items.stored.data);
    for (const int64_t row : rows) {
      if (norms != nullptr && metric == Metric::cosine) __builtin_prefetch(norms + row);
      const int64_t first = items.first_entry(row);
      const int64_t last = std::max(items.end_entry(row) - 1, first);
      for (const int64_t at : {first, (first + last) / 2, last}) {
        __builtin_prefetch(columns + at);
        __builtin_prefetch(values + at);
      }
    }
    for (const int64_t row : rows) {
      const int64_t first = items.first_entry(row);
      const int64_t count = items.end_entry(row) - first;
      const double sum = metric == Metric::l2
                             ? squared_distance_within(bar, columns + first, values + first, count)
                             : product(columns + first, values + first, count);
      double norm = 0;
      if (metric == Metric::cosine && sum != 0)
        norm = norms != nullptr ? norms[row] : std::sqrt(sparse_squares(items, row));
      *keys++ = key_of(metric, sum, norm_, norm);
    }
  });
}

}  // namespace ilk::knn
