// The 8-bit codes on the CPU: their layout, and the kernels that make them.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "core/buffer.hpp"
#include "core/job.hpp"
#include "core/rows.hpp"
#include "search/bound.hpp"

namespace ilk::knn {

// A word is four dimensions of one row. Item codes are unsigned, raised by `CodeFormat::range`; a
// group is eight panels, and a panel holds word 0 of 16 items, then their word 1, and so on. A
// query's code is its signed words, then zeros to the end of a cache line or, in a narrow code, for
// each chunk the start of a sum that undoes the raise.
inline constexpr int panel_rows = 16;
inline constexpr int narrow_chunk_words = 16;

/// One query's integer products with a group.
using Dots = std::int32_t[group_rows];

struct CodeFormat {
  /// Without VNNI, x86 adds products twice as fast in 16 bits as in 32. Narrow codes are scaled so
  /// that this is exact: in each chunk, the low halves of the words have a norm of at most 181, as
  /// do the high halves, and so their products fit (Cauchy-Schwarz).
  bool narrow = false;
  int64_t words = 0;

  /// 2 * 180 * 90 is below 2^15, so the pair sums of `pmaddubsw` cannot saturate.
  [[nodiscard]] int range() const { return narrow ? 90 : 127; }
  [[nodiscard]] int64_t width() const { return 4 * words; }
  [[nodiscard]] int64_t query_words() const {
    return narrow ? words + ceil_div(words, narrow_chunk_words) : round_up(words, 16);
  }
  /// The floats that one rotated row takes: whole chunks, and room to write past the end.
  [[nodiscard]] int64_t scratch_stride() const { return round_up(width() + 32, 64); }
};

/// The format that this CPU's screen kernel takes.
CodeFormat code_format(int64_t dimensions);

/// What encoding a row needs to know.
struct Encoder {
  int64_t dimensions = 0;
  CodeFormat format;
  Frame frame;
  std::vector<float> signs;
};

/// Rotates a row's residual into `rotated`, and returns the least scale that its code may have.
/// `rotated` holds `scratch_stride` floats, and `spare` three times as many.
float rotate_row(const Encoder& encoder, const MatrixView& layout, const void* row,
                 const Placement& placement, double unit, float* rotated, float* spare);

/// Rounds a rotated row to signed words; `words` holds `scratch_stride` bytes.
CodeSums quantise_row(const CodeFormat& format, const float* rotated, float scale,
                      std::int32_t* words);

struct EncodedQuery {
  QueryBound bound;
  int raise;  ///< what the items' raise adds to each product; 0 for narrow codes
};

/// The items' codes, in screening order. A position is a place in that order. All arrays lie in one
/// block of memory, which a saved index keeps as it is.
struct ItemCodes {
  /// Nothing where the items cannot be screened.
  static std::optional<ItemCodes> encode(const RowSet& items, Metric metric,
                                         const std::vector<double>& centre, Job& job);
  /// Borrows a `block`, unless it was made for another kind of CPU or by another version.
  static std::optional<ItemCodes> adopt(const RowSet& items, Metric metric, std::string_view block);
  static size_t kept_bytes(const RowSet& items, Metric metric);
  static size_t scratch_bytes(const RowSet& items, const Job& job);

  /// Writes the code of a matrix of one row. `scratch` holds 5 * `scratch_stride` floats.
  EncodedQuery encode_query(const MatrixView& query, const QueryPlacement& placement,
                            float* scratch, std::int32_t* code) const;
  [[nodiscard]] RowSums sums_of(const MatrixView& layout, const void* row) const;

  int64_t count = 0;
  Encoder encoder;
  std::shared_ptr<void> storage;  ///< of a block that is not borrowed
  std::string_view block;
  std::int32_t* words = nullptr;
  GroupBound* groups = nullptr;
  float* biases = nullptr;  ///< by position
  int64_t* rows = nullptr;  ///< by position
  double* norms = nullptr;  ///< by position; under cosine only
};

}  // namespace ilk::knn
