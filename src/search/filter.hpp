// How kernels on every device name a row, and test whether a query may find it.
#pragma once

#include <span>
#include <vector>

#include "core/numbers.hpp"
#include "ilk/results.hpp"

namespace ilk::knn {

/// The ids of some rows. They rise with the rows, so a kernel breaks ties by row.
struct Labels {
  const int64_t* ids = nullptr;  ///< null where they count up from `first`
  int64_t first = 0;

  [[nodiscard]] ILK_SHARED int64_t of(int64_t row) const {
    return ids != nullptr ? ids[row] : first + row;
  }
  [[nodiscard]] Labels from(int64_t row) const {
    return ids != nullptr ? Labels{ids + row, 0} : Labels{nullptr, first + row};
  }
};

/// A bit for each row.
struct Mask {
  const std::uint64_t* words = nullptr;  ///< null where no bit is set
  int64_t first = 0;                     ///< the bit of row 0

  [[nodiscard]] ILK_SHARED bool has(int64_t row) const {
    const auto bit = static_cast<std::uint64_t>(first + row);
    return words != nullptr && ((words[bit / 64] >> (bit % 64)) & 1) != 0;
  }
  [[nodiscard]] ILK_SHARED Mask from(int64_t row) const { return {words, first + row}; }
};

/// A list of numbers for each query of a batch.
struct QueryLists {
  const int64_t* values = nullptr;
  const int64_t* offsets = nullptr;  ///< null where there are no lists
  const int64_t* host_offsets = nullptr;
  Device device = Device::cpu();  ///< of the values

  [[nodiscard]] ILK_SHARED bool given() const { return offsets != nullptr; }
  [[nodiscard]] ILK_SHARED const int64_t* of(int64_t query) const {
    return values + offsets[query];
  }
  [[nodiscard]] ILK_SHARED int64_t size(int64_t query) const {
    return given() ? offsets[query + 1] - offsets[query] : 0;
  }
  [[nodiscard]] std::span<const int64_t> list(int64_t query) const {
    return {given() ? of(query) : nullptr, static_cast<size_t>(size(query))};
  }
  /// The values of the first `queries` lists together.
  [[nodiscard]] int64_t total(int64_t queries) const {
    return given() ? host_offsets[queries] - host_offsets[0] : 0;
  }
  [[nodiscard]] QueryLists from(int64_t query) const {
    return given() ? QueryLists{values, offsets + query, host_offsets + query, device} : *this;
  }
};

/// Such lists in host memory, made one by one.
class OwnedLists {
 public:
  void push_back(std::span<const int64_t> list) {
    values_.insert(values_.end(), list.begin(), list.end());
    offsets_.push_back(std::ssize(values_));
  }
  [[nodiscard]] QueryLists view() const {
    if (offsets_.size() == 1) return {};
    return {values_.data(), offsets_.data(), offsets_.data()};
  }

 private:
  std::vector<int64_t> values_;
  std::vector<int64_t> offsets_{0};
};

/// A hash table, so that lists need no sorting. Slots start as `no_id`, and are probed in turn.
struct IdSet {
  static constexpr int slots_per_id = 3;

  int64_t* slots = nullptr;
  int64_t size = 0;

  /// 32 bits.
  ILK_SHARED static std::uint64_t hash(int64_t id) {
    return (static_cast<std::uint64_t>(id) * 0x9e3779b97f4a7c15U) >> 32;
  }
  [[nodiscard]] ILK_SHARED int64_t home(int64_t id) const {
    return static_cast<int64_t>((hash(id) * static_cast<std::uint64_t>(size)) >> 32);
  }
  [[nodiscard]] ILK_SHARED int64_t after(int64_t slot) const {
    return slot + 1 < size ? slot + 1 : 0;
  }
  /// The slot that holds `id`, or the free one that would.
  [[nodiscard]] ILK_SHARED int64_t& slot_for(int64_t id) const {
    int64_t slot = home(id);
    while (slots[slot] != no_id && slots[slot] != id) slot = after(slot);
    return slots[slot];
  }
  [[nodiscard]] ILK_SHARED bool has(int64_t id) const { return size > 0 && slot_for(id) == id; }
};

/// All that keeps rows from one query. It must be asked before a row can raise a threshold.
struct Veto {
  Mask hidden;
  Labels labels;
  int64_t own_id = no_id;
  IdSet excluded;

  [[nodiscard]] ILK_SHARED bool forbids(int64_t row) const {
    if (hidden.has(row)) return true;
    const int64_t id = labels.of(row);
    return id == own_id || excluded.has(id);
  }
};

}  // namespace ilk::knn
