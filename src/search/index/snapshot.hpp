// One state of an index. An update makes a new one, which shares most segments with the old.
#pragma once

#include <optional>
#include <span>

#include "search/index/segment.hpp"

namespace ilk::knn {

/// A segment less its removed rows, of which some are left.
struct Piece {
  std::shared_ptr<const Segment> segment;
  int64_t live = 0;
  std::shared_ptr<const std::vector<std::uint64_t>> removed{};

  [[nodiscard]] Mask hidden() const { return {removed ? removed->data() : nullptr, 0}; }
  [[nodiscard]] std::vector<int64_t> live_rows() const {
    return visible_rows(hidden(), segment->items().rows, live);
  }
};

struct Snapshot {
  struct Place {
    size_t piece;
    int64_t row;
  };

  [[nodiscard]] std::optional<Place> find(int64_t id) const;
  /// Throws if no item has the id.
  [[nodiscard]] Place place_of(int64_t id) const;
  [[nodiscard]] int64_t size() const;
  /// For plans and checks: the kind, the type, the columns and the number of rows.
  [[nodiscard]] RowSet shape() const;
  /// Rising.
  [[nodiscard]] std::vector<int64_t> ids() const;
  /// On the host. Sparse rows end with the one that fills `room` bytes.
  [[nodiscard]] Matrix vectors(std::span<const int64_t> ids, Job& job,
                               size_t room = SIZE_MAX) const;

  Metric metric = Metric::ip;
  ElementType type = ElementType::float32;  ///< holds every item's values
  int64_t columns = 0;
  bool sparse = false;
  int64_t last_id = no_id;  ///< the largest that an item has ever had, and at least -1
  std::vector<Piece> pieces{};
};

/// Ids that have been checked, and sorted if they had to be.
struct SortedIds {
  /// Throws for `no_id`, and for an id that comes twice.
  SortedIds(std::span<const int64_t> given, Job& job);

  [[nodiscard]] Labels labels() const;

  std::vector<int64_t> ids;
  std::vector<int64_t> order;  ///< where each was among the given ones; empty if in its own place
};

void check_id_count(size_t ids, int64_t rows);

}  // namespace ilk::knn
