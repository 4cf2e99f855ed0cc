// The saved form of an index. docs/indexes.md has the layout.
#pragma once

#include "core/tiles.hpp"
#include "search/index/snapshot.hpp"

namespace ilk::knn {

inline constexpr io::FileKind index_kind{.number = 1, .version = 2, .name = "index"};

/// Writes items a segment at a time, within the job's memory limit.
class IndexWriter {
 public:
  /// Takes all but the pieces from `like`. Without codes the file is smaller, and its first search
  /// makes them.
  IndexWriter(const Snapshot& like, bool with_codes, std::function<void(std::string_view)> write,
              Job& job);

  /// `ids_of(first, count)` gives the ids of those rows of the feed. Throws `BadRow`. Returns the
  /// number of rows, and counts `share` units in all.
  int64_t add(const Feed& feed, const std::function<std::vector<int64_t>(int64_t, int64_t)>& ids_of,
              double share);
  void finish(const Names* names);

 private:
  /// Takes sparse rows whose offsets start at 0.
  io::Extent add_pattern(const MatrixView& rows);
  void add_segment(const Tile& tile, std::span<const int64_t> ids);

  Snapshot like_;
  bool with_codes_;
  io::ContainerWriter container_;
  std::string entries_;
  Job& job_;
};

/// Writes the live items of every piece.
void write_snapshot(const Snapshot& snapshot, const Names* names, bool with_codes,
                    const std::function<void(std::string_view)>& write, Job& job);

/// Reads only the directory.
Snapshot read_snapshot(const std::shared_ptr<const io::Container>& file);
/// Null if the file has none.
std::shared_ptr<const Names> read_names(const io::Container& file);

}  // namespace ilk::knn
