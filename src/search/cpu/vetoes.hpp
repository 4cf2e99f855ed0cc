// The vetoes of a block of queries on the CPU.
#pragma once

#include <bitset>
#include <vector>

#include "search/kernels.hpp"

namespace ilk::knn {

/// The sets of a block's exclusions would not stay in the cache. A bit for each hash does, and
/// spares most questions the set.
class QuickVeto {
 public:
  QuickVeto(const Veto& veto, std::span<const int64_t> excluded) : veto_(veto) {
    for (const int64_t id : excluded) {
      veto_.excluded.slot_for(id) = id;
      hashes_.set(bit_for(id));
    }
  }

  [[nodiscard]] bool forbids(int64_t row) const {
    const int64_t id = veto_.labels.of(row);
    return (veto_.hidden.has(row) || id == veto_.own_id || hashes_[bit_for(id)]) &&
           veto_.forbids(row);
  }

 private:
  static size_t bit_for(int64_t id) { return IdSet::hash(id) >> 21; }

  Veto veto_;
  std::bitset<2048> hashes_;
};

/// Those of queries [first, end) of a task.
class Vetoes {
 public:
  Vetoes() = default;
  Vetoes(const Task& task, int64_t first, int64_t end) {
    const Batch& batch = task.batch;
    if (!batch.has_vetoes()) return;
    int64_t ids = 0;
    for (int64_t q = first; q < end; ++q) ids += batch.excluded.size(task.query(q));
    slots_.assign(ids * IdSet::slots_per_id, no_id);
    vetoes_.reserve(end - first);
    int64_t* slots = slots_.data();
    for (int64_t q = first; q < end; ++q) {
      const Veto veto = batch.veto(task.query(q), slots);
      vetoes_.emplace_back(veto, batch.excluded.list(task.query(q)));
      slots += veto.excluded.size;
    }
  }

  /// Null where there are none. They stay in place when this object is moved.
  [[nodiscard]] const QuickVeto* data() const { return vetoes_.empty() ? nullptr : vetoes_.data(); }

 private:
  std::vector<int64_t> slots_;
  std::vector<QuickVeto> vetoes_;
};

}  // namespace ilk::knn
