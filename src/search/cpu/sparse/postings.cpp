// Cuts sparse items into blocks, and turns each block's rows into columns of codes.
#include "search/cpu/sparse/postings.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <utility>

#include "core/csr.hpp"

namespace ilk::knn {
namespace {

/// From this many entries a strip is faster than their singles, and hardly larger.
constexpr int least_in_strip = 5;
/// Keeps a block's places within 32 bits, and its making short enough to cancel between.
constexpr int64_t most_block_entries = int64_t{1} << 24;

template <class Test>
bool all_values(const RowSet& items, int64_t row, Test test) {
  return with_real(items.type(), [&]<class T>(T) {
    const auto* values = static_cast<const T*>(items.stored.data);
    return std::all_of(values + items.first_entry(row), values + items.end_entry(row), test);
  });
}

/// A block's levels should stay close to the L1 cache. Where rows share so few columns that a query
/// would spend its time on looking them up, blocks grow until a column has some dozens of entries.
int64_t block_rows_for(const RowSet& items) {
  constexpr int64_t least = 40'000;
  if (items.rows <= least) return least;
  const Overlap overlap = mean_overlap(items);
  const double rows = 48 * overlap.entries / overlap.shared;
  return static_cast<int64_t>(std::clamp<double>(rows, least, most_block_rows));
}

/// Rows whose norms lie within a factor of four share a class, so that codes keep their precision.
std::vector<Block> plan_blocks(const RowSet& items, Metric metric, std::span<const double> norms) {
  constexpr int zeros = INT32_MAX - 1;
  constexpr int unscreened = INT32_MAX;
  const double largest = std::ranges::max(norms);
  const auto class_of = [&](int64_t row) {
    if (norms[row] >= least_screened_norm)
      return metric == Metric::cosine || 4 * norms[row] > largest
                 ? 0
                 : std::ilogb(largest / norms[row]) / 2;
    if (!all_values(items, row, [](double value) { return value == 0; })) return unscreened;
    return metric == Metric::l2 ? zeros : 0;
  };
  std::map<int, std::vector<int64_t>> classes;
  for (int64_t row = 0; row < items.rows; ++row) classes[class_of(row)].push_back(row);

  const int64_t most_rows = block_rows_for(items);
  std::vector<Block> blocks;
  for (const auto& [number, rows] : classes) {
    const int64_t even = ceil_div(std::ssize(rows), ceil_div(std::ssize(rows), most_rows));
    for (auto first = rows.begin(), end = first; first != rows.end(); first = end) {
      int64_t entries = 0;
      while (end != rows.end() && end - first < even && entries < most_block_entries)
        entries += items.length(*end++);
      blocks.push_back({.rows = {first, end}, .screened = number != unscreened});
    }
  }
  // Long rows have the largest products, but short ones tend to be nearest.
  if (metric == Metric::l2) std::ranges::reverse(blocks);
  return blocks;
}

class BlockMaker {
 public:
  BlockMaker(Block& block, const RowSet& items, Metric metric, std::span<const double> norms,
             Job& job)
      : block_(block), items_(items), metric_(metric), norms_(norms), job_(job) {}

  void make() {
    for (const int64_t row : block_.rows) {
      block_.norm = std::max(block_.norm, metric_ == Metric::cosine ? 1 : norms_[row]);
      block_.longest = std::max(block_.longest, items_.length(row));
      block_.entries += items_.length(row);
    }
    if (metric_ == Metric::l2) add_bias();
    count_columns();
    with_real(items_.type(), [&]<class T>(T) { deal_singles<T>(); });
    gather_strips();
  }

 private:
  /// Calls `visit(position, first entry, end)` for each row, whose slots it fetches in time.
  template <class Visit>
  void for_each_row(Visit visit) {
    constexpr size_t ahead = 4;
    for (std::uint32_t position = 0; position < block_.rows.size(); ++position) {
      if (position % 4096 == 0) job_.advance();
      if (block_.slots.size() > 1 << 16 && position + ahead < block_.rows.size()) {
        const int64_t later = block_.rows[position + ahead];
        for (int64_t at = items_.first_entry(later); at < items_.end_entry(later); ++at)
          __builtin_prefetch(&block_.slots[block_.home(items_.stored.indices[at])]);
      }
      const int64_t row = block_.rows[position];
      visit(position, items_.first_entry(row), items_.end_entry(row));
    }
  }

  void add_bias() {
    const int64_t rows = std::ssize(block_.rows);
    const auto squares = [&](int64_t position) {
      return norms_[block_.rows[position]] * norms_[block_.rows[position]];
    };
    std::vector<std::pair<double, std::uint32_t>> order(rows);
    for (int64_t position = 0; position < rows; ++position)
      order[position] = {norms_[block_.rows[position]], position};
    std::ranges::sort(order);
    block_.by_norm.resize(rows);
    for (int64_t i = 0; i < rows; ++i) block_.by_norm[i] = order[i].second;
    block_.least_squares = squares(order.front().second);
    block_.spread = squares(order.back().second) - block_.least_squares;
    block_.whole =
        block_.norm * block_.norm < whole_squares &&
        std::ranges::all_of(
            block_.rows, [&](int64_t row) { return all_values(items_, row, is_integer); });
    block_.bias = Buffer<std::int16_t>(round_up(rows, sheet_rows));
    std::fill_n(block_.bias.data(), round_up(rows, sheet_rows), -full_code);
    const double scale = block_.spread > 0 ? -full_code / block_.spread : 0;
    for (int64_t position = 0; position < rows; ++position)
      block_.bias[position] = to_code((squares(position) - block_.least_squares) * scale);
  }

  void rehash(int64_t slots) {
    const Buffer<Block::Slot> old = std::exchange(block_.slot_memory, Buffer<Block::Slot>(slots));
    std::fill_n(block_.slot_memory.data(), slots, Block::Slot{});
    for (const Block::Slot& slot :
         std::exchange(block_.slots, std::span(block_.slot_memory.data(), slots))) {
      if (slot.column >= 0) block_.slots[block_.find(slot.column)] = slot;
    }
  }

  /// Leaves in each slot's `single` where its entries start.
  void count_columns() {
    block_.hashed = items_.columns > 2 * block_.entries;
    rehash(block_.hashed ? std::min<int64_t>(2 * block_.entries, 1 << 12) + 4 : items_.columns + 2);
    size_t taken = 0;
    for_each_row([&](std::uint32_t /*position*/, int64_t first, int64_t end) {
      for (const std::int32_t column : std::span(items_.stored.indices + first, end - first)) {
        Block::Slot& slot = block_.slots[block_.find(column)];
        slot.column = column;
        if (slot.single++ == 0 && block_.hashed && 2 * ++taken > block_.slots.size())
          rehash(std::min(2 * std::ssize(block_.slots), (2 * block_.entries) + 4));
      }
    });
    std::uint32_t total = 0;
    for (Block::Slot& slot : block_.slots) total += std::exchange(slot.single, total);
  }

  /// Leaves in each slot's `single` where its entries end.
  template <class T>
  void deal_singles() {
    block_.singles = Buffer<Single>(block_.entries);
    Single* singles = block_.singles.data();
    const auto* values = static_cast<const T*>(items_.stored.data);
    for_each_row([&](std::uint32_t position, int64_t first, int64_t end) {
      const double norm = metric_ == Metric::cosine ? norms_[block_.rows[position]] : block_.norm;
      const double scale = norm > 0 ? full_code / norm : 0;
      for (int64_t at = first; at < end; ++at) {
        singles[block_.slots[block_.find(items_.stored.indices[at])].single++] = {
            position, values[at] * scale};
      }
    });
  }

  void gather_strips() {
    const Buffer<Single> all = block_.singles;
    const auto strip_of = [&](std::uint32_t at) { return all[at].position() / strip_rows; };
    std::vector<std::uint32_t> starts;
    std::vector<std::int16_t> strips;
    std::uint32_t at = 0;
    std::uint32_t kept = 0;
    for (Block::Slot& slot : block_.slots) {
      const std::uint32_t end = std::exchange(slot.single, kept);
      slot.strip = starts.size();
      while (at < end) {
        const std::uint32_t strip = strip_of(at);
        if (at + least_in_strip > end || strip_of(at + least_in_strip - 1) != strip) {
          all[kept++] = all[at++];
          continue;
        }
        starts.push_back(strip * strip_rows);
        strips.resize(strips.size() + strip_rows);
        for (; at < end && strip_of(at) == strip; ++at)
          (strips.end() - strip_rows)[all[at].position() % strip_rows] = all[at].code();
      }
    }
    if (starts.empty()) return;
    block_.singles = copy_of<Single>({all.data(), kept});
    block_.strip_starts = copy_of<std::uint32_t>(starts);
    block_.strips = copy_of<std::int16_t>(strips);
  }

  template <class T>
  static Buffer<T> copy_of(std::span<const T> values) {
    Buffer<T> copy(std::ssize(values));
    std::ranges::copy(values, copy.data());
    return copy;
  }

  Block& block_;
  const RowSet& items_;
  Metric metric_;
  std::span<const double> norms_;
  Job& job_;
};

}  // namespace

Postings Postings::build(const RowSet& items, Metric metric, Job& job) {
  Postings postings{.norms = std::vector<double>(items.rows), .blocks = {}};
  const int workers = job.workers_for(static_cast<double>(items.bytes()) / 2);
  constexpr int64_t piece = 1024;
  job.for_each(ceil_div(items.rows, piece), workers, [&](int64_t task, int /*worker*/) {
    for (int64_t row = task * piece; row < std::min(items.rows, (task + 1) * piece); ++row) {
      const double squares = sparse_squares(items, row);
      if (!is_scorable(squares)) throw Unscorable();
      postings.norms[row] = std::sqrt(squares);
    }
  });
  postings.blocks = plan_blocks(items, metric, postings.norms);
  job.for_each(std::ssize(postings.blocks), workers, [&](int64_t task, int /*worker*/) {
    Block& block = postings.blocks[task];
    if (block.screened) BlockMaker(block, items, metric, postings.norms, job).make();
    job.advance(static_cast<double>(block.rows.size()));
  });
  return postings;
}

CodeSize Postings::size_for(const RowSet& items, const Job& job) {
  const int64_t entries = planned_entries(items);
  const int64_t blocks = 8 + (items.rows / 20'000) + (entries / most_block_entries);
  const size_t slots = bytes_of<Block::Slot>(std::min(2 * entries, 4 * items.columns * blocks));
  const size_t kept = (14 * entries) + slots + (22 * items.rows) + 4096;
  const size_t making = 24 * std::min(entries, most_block_entries * job.threads());
  return {.kept = kept, .peak = kept + making + (32 * items.rows)};
}

size_t Postings::bytes() const {
  size_t bytes = bytes_of<double>(std::ssize(norms));
  for (const Block& block : blocks) {
    bytes += sizeof block + (8 * block.rows.size()) + (6 * block.by_norm.size());
    if (block.slots.empty()) continue;
    bytes += bytes_of<Block::Slot>(std::ssize(block.slots)) +
             bytes_of<Single>(block.slots.back().single) +
             (block.slots.back().strip * size_t{4 + (2 * strip_rows)});
  }
  return bytes;
}

}  // namespace ilk::knn
