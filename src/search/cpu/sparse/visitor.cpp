// Finds the rows of a block whose levels leave them a chance, and scores those exactly.
// docs/exactness.md proves the slack.
#include "search/cpu/sparse/visitor.hpp"

#include <algorithm>
#include <bit>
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
    work_ = look_up();
    const int64_t products = std::min(std::ssize(columns_), block_.longest);
    if (products > most_products) return false;
    const int cutoff = set_scale(products);
    if (cutoff > top_level) return true;
    add_columns(block_, columns_, levels_);
    // A scan passes a strip in about the time that a walk takes for one row.
    if (24 * work_ < rows_) {
      walk(cutoff, work_ > 4 * first_rank());
    } else if (!scan(cutoff)) {
      walk(cutoff, false);
    }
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
    double slack = (0.501 * terms) + (9.1 * std::sqrt(terms)) + 3;
    const double norm = own_.scorer_.norm();
    const bool cosine = visit_.metric == Metric::cosine;
    const double range = (cosine ? 1 : norm * block_.norm) + (block_.spread / 2);
    const double per_score = range > 0 ? (full_code - slack) / range : 1;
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
    if (slack == 1e6) return -top_level;
    return static_cast<int>(
        std::floor(std::clamp((needed * per_score) - slack, -1.0 * top_level, 1e6)));
  }

  [[nodiscard]] double rounding() const {
    return rounding_of(std::ssize(own_.scorer_.terms()) + block_.longest);
  }

  /// A self-join forbids one of the best.
  [[nodiscard]] int64_t first_rank() const { return visit_.k + (visit_.veto != nullptr ? 1 : 0); }

  [[nodiscard]] bool allows(int64_t position) const {
    return position < rows_ &&
           (visit_.veto == nullptr || !visit_.veto->forbids(block_.row_at(position)));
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
    const int64_t open = cutoff > -top_level ? count_reaching(peaks, cutoff) : std::ssize(peaks);
    for (int64_t rank = first_rank(); open > 0; rank *= 4) {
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
           std::span(own_.places_.data(), list_reaching(peaks, low, own_.places_.data()))) {
        take_cell((cell / strip_rows * sheet_rows) + (cell % strip_rows), low);
      }
      drop_forbidden();
      const auto reaches = [&](int level) { return level >= guess; };
      if (low == cutoff || std::count_if(found_, found_ + count_, reaches) >= visit_.k) break;
    }
    std::fill_n(levels_, padded, 0);
    narrow();
    score_survivors();
    return true;
  }

  void take_cell(std::uint32_t first, int low) {
    unsigned reaching = 0;
    for (int strip = (sheet_rows / strip_rows) - 1; strip >= 0; --strip)
      reaching = (2 * reaching) + (levels_[first + (strip * strip_rows)] >= low ? 1 : 0);
    for (; reaching != 0; reaching &= reaching - 1) {
      const std::uint32_t position = first + (std::countr_zero(reaching) * strip_rows);
      const int level = with_bias(levels_[position], position);
      positions_[count_] = position;
      found_[count_] = static_cast<std::int16_t>(level);
      count_ += level >= low ? 1 : 0;
    }
  }

  template <class Touch>
  void for_each_touched(Touch touch) const {
    const Single* singles = block_.singles.data();
    for (const auto [slot, weight] : columns_) {
      for (size_t at = slot[0].single, end = slot[1].single; at < end; ++at)
        touch(singles[at].position());
      for (size_t strip = slot[0].strip; strip < slot[1].strip; ++strip) {
        for (int i = 0; i < strip_rows; ++i) touch(block_.strip_starts[strip] + i);
      }
    }
  }

  /// Lists the touched rows that reach `cutoff`. `mark` replaces each level, and keeps a row from
  /// being taken twice, as a bias is never positive.
  void take_touched(int cutoff, std::int16_t mark) {
    const auto take = [&, levels = levels_, positions = positions_, found = found_](auto level_of) {
      int64_t count = 0;
      for_each_touched([&](std::uint32_t position) {
        const int level = level_of(std::exchange(levels[position], mark), position);
        positions[count] = position;
        found[count] = static_cast<std::int16_t>(level);
        count += level >= cutoff ? 1 : 0;
      });
      count_ = count;
    };
    if (bias_weight_ == 0) return take([](int level, std::uint32_t /*position*/) { return level; });
    take([&](int level, std::uint32_t position) { return with_bias(level, position); });
  }

  /// Goes through the postings again. No other row has a level above 0, and where enough lie well
  /// above it, one pass both lists and clears them.
  void walk(int cutoff, bool hopeful) {
    if (cutoff > 0 || hopeful) {
      take_touched(std::max(cutoff, 1), 0);
      if (narrow() > 0 || cutoff > 0) return score_survivors();
      add_columns(block_, columns_, levels_);
    }
    take_touched(cutoff, no_level);
    narrow();
    score_survivors();
    offer_untouched();
    for_each_touched([&](std::uint32_t position) { levels_[position] = 0; });
  }

  /// Such rows score 0, so the lowest ids win; or under l2, the shortest rows.
  void offer_untouched() {
    const bool l2 = visit_.metric == Metric::l2;
    const SparseScorer& query = own_.scorer_;
    const bool exact = !l2 || query.terms().empty() || (query.is_whole() && block_.whole);
    for (int64_t i = 0; i < rows_; ++i) {
      const int64_t position = l2 ? block_.by_norm[i] : i;
      Scored pair{.key = 0, .id = block_.row_at(position)};
      if (l2) {
        const double squares = visit_.postings->norms[pair.id] * visit_.postings->norms[pair.id];
        pair.key = -std::sqrt(query.squares() + (block_.whole ? std::round(squares) : squares));
      }
      if (exact ? !ranks_before(pair, visit_.best.last())
                : pair.key * (1 - rounding()) < visit_.best.threshold()) {
        return;
      }
      if (levels_[position] == no_level || !allows(position)) continue;
      if (exact) {
        visit_.best.offer(pair);
      } else {
        own_.score(visit_, {&pair.id, 1});
      }
    }
  }

  /// Keeps the allowed ones among the listed rows `place_of(0)` to `place_of(count - 1)`.
  template <class PlaceOf>
  void keep_allowed(int64_t count, PlaceOf place_of) {
    int64_t kept = 0;
    for (int64_t i = 0; i < count; ++i) {
      positions_[kept] = positions_[place_of(i)];
      found_[kept] = found_[place_of(i)];
      kept += allows(positions_[kept]) ? 1 : 0;
    }
    count_ = kept;
  }

  void drop_forbidden() { keep_allowed(count_, std::identity()); }

  /// Drops what is forbidden, and what k others are sure to beat. Returns the level from which it
  /// kept all that is allowed.
  int narrow() {
    std::uint32_t* places = own_.places_.data();
    const std::span<std::int16_t> found(found_, round_up(count_, strip_rows));
    std::fill(found.begin() + count_, found.end(), no_level);
    for (int64_t rank = first_rank(); rank + (rank / 4) + 4 < count_; rank *= 4) {
      const int guess = level_at_rank(found, rank);
      const int low = std::max(guess - twice_slack_, -top_level);
      const int64_t listed = list_reaching(found, low, places);
      const auto counts = [&](int64_t i) { return found_[i] >= guess && allows(positions_[i]); };
      if (std::count_if(places, places + listed, counts) < visit_.k) continue;
      keep_allowed(listed, [&](int64_t i) { return places[i]; });
      return low;
    }
    drop_forbidden();
    return no_level;
  }

  void score_survivors() {
    count_ = refine(visit_, block_, own_.scorer_, work_, {positions_, static_cast<size_t>(count_)});
    Visit allowed = visit_;
    allowed.veto = nullptr;
    own_.score_allowed(allowed, count_, [&](int64_t i) { return block_.row_at(positions_[i]); });
  }

  Visitor& own_;
  const Visit& visit_;
  const Block& block_;
  int64_t rows_;
  std::int16_t* levels_;
  std::uint32_t* positions_;
  std::int16_t* found_;
  int64_t work_ = 0;
  int64_t count_ = 0;
  std::span<Weighted> columns_;
  std::int16_t bias_weight_ = 0;
  int twice_slack_ = 0;
};

void Visitor::score(const Visit& visit, std::span<const int64_t> rows) {
  const double* norms = visit.postings != nullptr ? visit.postings->norms.data() : nullptr;
  double keys[run];
  for (size_t first = 0; first < rows.size(); first += run) {
    const auto some = rows.subspan(first, std::min(run, rows.size() - first));
    scorer_.keys(visit.metric, visit.items, norms, some, visit.best.threshold(), keys);
    for (size_t i = 0; i < some.size(); ++i) visit.best.offer({keys[i], some[i]});
    unreported_ += some.size() * (16 + scorer_.terms().size());
    if (unreported_ < 1 << 16) continue;
    unreported_ = 0;
    visit.job.advance();
  }
}

void Visitor::make_room(int64_t rows) {
  if (room_ < rows) {
    levels_ = Buffer<std::int16_t>(rows);
    peaks_ = Buffer<std::int16_t>(rows / 16);
    places_ = Buffer<std::uint32_t>(rows + 1);
    positions_ = Buffer<std::uint32_t>(rows + 1);
    their_levels_ = Buffer<std::int16_t>(rows + 1);
    std::fill_n(levels_.data(), rows, 0);
    room_ = rows;
  }
}

void Visitor::screen(const Visit& visit, const Block& block) {
  make_room(round_up(std::ssize(block.rows), sheet_rows));
  const bool bounded = scorer_.norm() >= least_screened_norm || scorer_.terms().empty();
  if (block.screened && bounded && Screening(*this, visit, block).run()) return;
  score_allowed(visit, std::ssize(block.rows), [&](int64_t i) { return block.rows[i]; });
}

}  // namespace ilk::knn
