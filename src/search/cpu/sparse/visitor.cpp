// Finds the rows of a block whose levels leave them a chance, and scores those exactly.
// docs/exactness.md proves the slack.
#include "search/cpu/sparse/visitor.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace ilk::knn {
namespace {

/// With more products than this in a level, their rounding would take half of its range.
constexpr int64_t most_products = 30'000;

}  // namespace

class Visitor::Screening {
 public:
  Screening(Visitor& visitor, const Visit& visit, const Block& block)
      : own_(visitor),
        visit_(visit),
        block_(block),
        rows_(std::ssize(block.rows)),
        levels_(visitor.levels_.data()),
        positions_(visitor.positions_.data()),
        found_(visitor.their_levels_.data()) {}

  /// Returns false, having done nothing, where the bound does not hold.
  bool run() {
    const int64_t work = look_up();
    const int64_t products = std::min(std::ssize(columns_), block_.longest);
    if (products > most_products) return false;
    const int cutoff = set_scale(products);
    if (cutoff > full_code) return true;
    own_.clean_ = false;
    add_columns(block_, columns_, levels_);
    // A scan passes a strip in less time than a walk takes for two rows.
    static const int W = getenv("WALK") ? atoi(getenv("WALK")) : 24;
    if (W * work < rows_ || !scan(cutoff)) walk(cutoff);
    own_.clean_ = true;
    return true;
  }

 private:
  /// Finds the query's columns, and returns how many levels they touch.
  int64_t look_up() {
    const auto terms = own_.scorer_.terms();
    if (own_.columns_.size() <= terms.size()) {
      own_.values_.resize(terms.size() + 1);
      own_.columns_.resize(terms.size() + 1);
    }
    for (const auto& term : terms) __builtin_prefetch(&block_.slots[block_.home(term.column)]);
    size_t count = 0;
    int64_t work = 0;
    for (const auto& term : terms) {
      const Block::Slot* slot = &block_.slots[block_.find(term.column)];
      const int64_t touched =
          (slot[1].single - slot[0].single) + (int64_t{slot[1].strip - slot[0].strip} * strip_rows);
      __builtin_prefetch(block_.singles.data() + slot->single);
      own_.columns_[count].slot = slot;
      own_.values_[count] = term.value;
      count += touched > 0 ? 1 : 0;
      work += touched;
    }
    columns_ = {own_.columns_.data(), count};
    return work;
  }

  /// Sets the weights and the slack, and returns the level that a row needs to have a chance.
  int set_scale(int64_t products) {
    const auto terms = static_cast<double>(products);
    double slack = (0.501 * terms) + std::sqrt(terms) + 3;
    const double norm = visit_.query_norm;
    const bool cosine = visit_.metric == Metric::cosine;
    const double range = (cosine ? 1 : norm * block_.norm) + (block_.spread / 2);
    const double per_score = range > 0 ? (full_code - 1 - slack) / range : 1;
    const double per_code = per_score * (1 << 15) / full_code;
    const double scale = per_code * block_.norm / (cosine && norm > 0 ? norm : 1);
    for (size_t i = 0; i < columns_.size(); ++i)
      columns_[i].weight = to_code(own_.values_[i] * scale);
    double needed = visit_.best.threshold();
    if (visit_.metric == Metric::l2) {
      bias_weight_ = to_code(per_code * block_.spread / 2);
      needed = ((norm * norm) + block_.least_squares - (needed * needed)) / 2;
      slack += rounding() * (norm + block_.norm) * (norm + block_.norm) * per_score;
    }
    slack = std::min(slack, 1e6);
    twice_slack_ = static_cast<int>(2 * slack) + 1;
    if (slack == 1e6) return -full_code;
    return static_cast<int>(
        std::floor(std::clamp((needed * per_score) - slack, -1.0 * full_code, 1e6)));
  }

  /// Bounds the relative error of the float64 sums.
  [[nodiscard]] double rounding() const {
    return static_cast<double>(std::ssize(own_.scorer_.terms()) + block_.longest + 64) * 0x1p-52;
  }

  [[nodiscard]] int with_bias(int level, std::uint32_t position) const {
    return bias_weight_ != 0 ? level + weigh(block_.bias[position], bias_weight_) : level;
  }

  /// Takes the best cells' levels for a guess at the k-th best, and lowers it while vetoes leave
  /// too few. Gives up where most of what would survive shares no column with the query.
  bool scan(int cutoff) {
    const int64_t padded = round_up(rows_, sheet_rows);
    const std::span<const std::int16_t> peaks(own_.peaks_.data(), padded / 16);
    find_peaks(block_, bias_weight_, levels_, own_.peaks_.data());
    const int64_t open = cutoff > -full_code ? count_reaching(peaks, cutoff) : std::ssize(peaks);
    for (int64_t rank = visit_.k + (visit_.veto != nullptr ? 1 : 0); open > 0; rank *= 4) {
      int guess = no_level;
      if (2 * rank < open) {
        guess = level_at_rank(peaks, rank);
      } else if (2 * open > std::ssize(peaks) && bias_weight_ == 0 && rank < rows_) {
        guess = level_at_rank({levels_, static_cast<size_t>(padded)}, rank);
      }
      const int low = std::max(cutoff, guess - twice_slack_);
      if (low <= 0 && (bias_weight_ == 0 || count_reaching(peaks, low) > (4 * rank) + 32))
        return false;
      count_ = 0;
      for (const std::uint32_t cell :
           std::span(own_.cells_.data(), list_reaching(peaks, low, own_.cells_.data()))) {
        take_cell((cell / strip_rows * sheet_rows) + (cell % strip_rows), low);
      }
      drop_forbidden();
      const auto reaches = [&](int level) { return level >= guess; };
      if (low == cutoff || std::count_if(found_, found_ + count_, reaches) >= visit_.k) break;
    }
    std::fill_n(levels_, padded, 0);
    settle();
    return true;
  }

  void take_cell(std::uint32_t first, int low) {
    int64_t count = count_;
    for (std::uint32_t position = first; position < first + sheet_rows; position += strip_rows) {
      const int level = with_bias(levels_[position], position);
      positions_[count] = position;
      found_[count] = static_cast<std::int16_t>(level);
      count += level >= low ? 1 : 0;
    }
    count_ = count;
  }

  template <class Touch>
  void for_each_touched(Touch touch) const {
    const Single* singles = block_.singles.data();
    for (const auto [slot, weight] : columns_) {
      for (size_t at = slot[0].single, end = slot[1].single; at < end; ++at)
        touch(singles[at].position);
      for (size_t strip = slot[0].strip; strip < slot[1].strip; ++strip) {
        for (int i = 0; i < strip_rows; ++i) touch(block_.strip_starts[strip] + i);
      }
    }
  }

  /// Goes through the postings again. No other row has a level above 0.
  void walk(int cutoff) {
    const std::int16_t mark = cutoff > 0 ? 0 : no_level;
    int64_t count = 0;
    for_each_touched([&](std::uint32_t position) {
      // The mark keeps a row from being taken twice, as a bias is never positive.
      const int level = with_bias(std::exchange(levels_[position], mark), position);
      positions_[count] = position;
      found_[count] = static_cast<std::int16_t>(level);
      count += level >= cutoff ? 1 : 0;
    });
    count_ = count;
    drop_forbidden();
    settle();
    if (mark == 0) return;
    offer_untouched();
    for_each_touched([&](std::uint32_t position) { levels_[position] = 0; });
  }

  /// Such rows score 0, so the lowest ids win; or under l2, the shortest rows.
  void offer_untouched() {
    const bool l2 = visit_.metric == Metric::l2;
    const double query_squares = visit_.query_norm * visit_.query_norm;
    for (int64_t i = 0; i < rows_; ++i) {
      const int64_t position = l2 ? block_.by_norm[i] : i;
      const int64_t row = block_.rows[position];
      if (l2) {
        const double distance = std::sqrt(query_squares + (visit_.norms[row] * visit_.norms[row]));
        if (-distance * (1 - rounding()) < visit_.best.threshold()) return;
      } else if (!ranks_before({0, row}, visit_.best.last())) {
        return;
      }
      if (levels_[position] == no_level || (visit_.veto != nullptr && visit_.veto->forbids(row)))
        continue;
      if (l2) {
        own_.score(visit_, {&row, 1});
      } else {
        visit_.best.offer({0, row});
      }
    }
  }

  template <class Keep>
  void keep_if(Keep keep) {
    int64_t kept = 0;
    for (int64_t i = 0; i < count_; ++i) {
      const bool keeps = keep(positions_[i], found_[i]);
      positions_[kept] = positions_[i];
      found_[kept] = found_[i];
      kept += keeps ? 1 : 0;
    }
    count_ = kept;
  }

  void drop_forbidden() {
    keep_if([&](int64_t position, int /*level*/) {
      return position < rows_ &&
             (visit_.veto == nullptr || !visit_.veto->forbids(block_.rows[position]));
    });
  }

  void settle() {
    if (count_ > visit_.k + (visit_.k / 4) + 4) {
      const int64_t padded = round_up(count_, strip_rows);
      std::fill(found_ + count_, found_ + padded, no_level);
      const int low = level_at_rank({found_, static_cast<size_t>(padded)}, visit_.k) - twice_slack_;
      keep_if([&](int64_t /*position*/, int level) { return level >= low; });
    }
    Visit allowed = visit_;
    allowed.veto = nullptr;
    own_.score_allowed(allowed, count_, [&](int64_t i) { return block_.rows[positions_[i]]; });
  }

  Visitor& own_;
  const Visit& visit_;
  const Block& block_;
  int64_t rows_;
  std::int16_t* levels_;
  std::uint32_t* positions_;
  std::int16_t* found_;
  int64_t count_ = 0;
  std::span<Weighted> columns_;
  std::int16_t bias_weight_ = 0;
  int twice_slack_ = 0;
};

void Visitor::score(const Visit& visit, std::span<const int64_t> rows) {
  double keys[run];
  for (size_t first = 0; first < rows.size(); first += run) {
    const auto some = rows.subspan(first, std::min(run, rows.size() - first));
    scorer_.keys(visit.metric, visit.query_norm, visit.items, visit.norms, some, keys);
    for (size_t i = 0; i < some.size(); ++i) visit.best.offer({keys[i], some[i]});
  }
}

void Visitor::make_room(int64_t rows) {
  if (room_ < rows) {
    clean_ = false;
    levels_ = Buffer<std::int16_t>(rows);
    peaks_ = Buffer<std::int16_t>(rows / 16);
    cells_ = Buffer<std::uint32_t>((rows / 16) + 1);
    positions_ = Buffer<std::uint32_t>(rows + 1);
    their_levels_ = Buffer<std::int16_t>(rows + 1);
    room_ = rows;
  }
  if (!std::exchange(clean_, true)) std::fill_n(levels_.data(), room_, 0);
}

void Visitor::screen(const Visit& visit, const Block& block) {
  make_room(round_up(std::ssize(block.rows), sheet_rows));
  const bool bounded = visit.query_norm >= least_screened_norm || scorer_.terms().empty();
  if (block.screened && bounded && Screening(*this, visit, block).run()) return;
  score_allowed(visit, std::ssize(block.rows), [&](int64_t i) { return block.rows[i]; });
}

}  // namespace ilk::knn
