// Measures, sorts and encodes the items; and encodes a query to match.
#include "search/cpu/codes.hpp"

#include <algorithm>
#include <cstring>

#include "core/carver.hpp"
#include "core/scratch.hpp"
#include "core/sort.hpp"
#include "search/cpu/sums.hpp"
#include "search/kernels.hpp"
#include "search/layout.hpp"

namespace ilk::knn {
namespace {

struct KeyedRow {
  std::uint64_t key;
  int64_t row;
};

int encoding_workers(const RowSet& items, const Job& job) {
  return job.workers_for(static_cast<double>(items.rows * items.columns));
}

/// A worker's floats: a group's rotated rows, three spare rows, and a row of words.
int64_t scratch_floats(const CodeFormat& format) {
  return (group_rows + 4) * format.scratch_stride();
}

/// Adds `range` to each signed byte. No byte is below -range, so none borrows from the next.
std::int32_t raise_word(std::int32_t word, int range) {
  const auto biased = static_cast<std::uint32_t>(word) ^ 0x80808080U;
  return static_cast<std::int32_t>(biased - (0x01010101U * (128 - range)));
}

/// Encodes `rows`, which are one group, into place number `group`.
void encode_group(ItemCodes& codes, const RowSet& items, const RowSums* sums,
                  std::span<const KeyedRow> rows, int64_t group, float* scratch) {
  const Encoder& encoder = codes.encoder;
  const CodeFormat format = encoder.format;
  const int64_t stride = format.scratch_stride();
  float* spare = scratch + (group_rows * stride);
  auto* words = reinterpret_cast<std::int32_t*>(spare + (3 * stride));

  float scale = 0;
  float* biases = &codes.biases[group * group_rows];
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    const int64_t id = rows[i].row;
    const int64_t later = rows[std::min(i + 2, std::ssize(rows) - 1)].row;
    __builtin_prefetch(sums + later);
    const auto* start = static_cast<const char*>(items.row(later));
    for (size_t at = 0; at < std::min<size_t>(row_bytes(items.stored), 1024); at += 64) {
      __builtin_prefetch(start + at);
    }
    const Placement placement = place(encoder.frame, sums[id]);
    scale = std::max(scale, rotate_row(encoder, items.stored, items.row(id), placement,
                                       encoder.frame.unit, scratch + (i * stride), spare));
    biases[i] = item_bias(encoder.frame, placement);
    codes.rows[(group * group_rows) + i] = id;
    if (encoder.frame.metric == Metric::cosine) {
      codes.norms[(group * group_rows) + i] = std::sqrt(sums[id].squares);
    }
  }
  std::fill(scratch + (std::ssize(rows) * stride), spare, 0.0F);

  CodeSums most;
  for (int64_t i = 0; i < group_rows; ++i) {
    const CodeSums row = quantise_row(format, scratch + (i * stride), scale, words);
    most.squares = std::max(most.squares, row.squares);
    most.error_squares = std::max(most.error_squares, row.error_squares);
    const int64_t panel = (group * group_rows) + i - (i % panel_rows);
    std::int32_t* column = &codes.words[(panel * format.words) + (i % panel_rows)];
    for (int64_t w = 0; w < format.words; ++w) {
      column[w * panel_rows] = raise_word(words[w], format.range());
    }
  }
  const auto [least, largest] = std::ranges::minmax(std::span(biases, rows.size()));
  codes.groups[group] = bound_group(bound_code(scale, most, format.width()), least, largest,
                                    reach_of(encoder.frame, rows[0].key));
}

struct Header {
  /// Raise this with any change to the block's layout, or to what its numbers mean.
  std::uint32_t version = 1;
  std::uint32_t narrow = 0;
  double unit = 0;
};

struct Block {
  Header* header;
  double* centre;
  size_t bytes;
};

/// Points the arrays of `codes` into the block at `start`.
Block carve(ItemCodes& codes, const RowSet& items, Metric metric, void* start) {
  Carver carver(start);
  auto* header = carver.take<Header>(1);
  auto* centre = carver.take<double>(round_up(items.columns, sum_lanes));
  codes.groups = carver.take<GroupBound>(ceil_div(items.rows, group_rows));
  codes.biases = carver.take<float>(items.rows);
  codes.rows = carver.take<int64_t>(items.rows);
  if (metric == Metric::cosine) codes.norms = carver.take<double>(items.rows);
  // AMX reads a little past the last panel.
  codes.words = carver.take<std::int32_t>(
      (round_up(items.rows, group_rows) * code_format(items.columns).words) + (16 * panel_rows));
  codes.count = items.rows;
  codes.block = {static_cast<const char*>(start), start != nullptr ? carver.bytes() : 0};
  return {.header = header, .centre = centre, .bytes = carver.bytes()};
}

Encoder make_encoder(int64_t dimensions, Metric metric, const double* centre) {
  Encoder encoder{.dimensions = dimensions,
                  .format = code_format(dimensions),
                  .frame = make_frame(metric, std::span(centre, round_up(dimensions, sum_lanes))),
                  .signs = std::vector<float>(dimensions)};
  for (int64_t j = 0; j < dimensions; ++j) encoder.signs[j] = rotation_sign(j);
  return encoder;
}

}  // namespace

size_t ItemCodes::kept_bytes(const RowSet& items, Metric metric) {
  ItemCodes unplaced;
  return carve(unplaced, items, metric, nullptr).bytes;
}

size_t ItemCodes::scratch_bytes(const RowSet& items, const Job& job) {
  return bytes_of<RowSums>(items.rows) + bytes_of<KeyedRow>(items.rows + (items.rows / 64)) +
         bytes_of<float>(encoding_workers(items, job) * scratch_floats(code_format(items.columns)));
}

RowSums ItemCodes::sums_of(const MatrixView& layout, const void* row) const {
  const double along = exact_sum(term_of(encoder.frame.metric), encoder.frame.centre, layout, row);
  const double squares = exact_sum(Term::square, nullptr, layout, row);
  if (!is_scorable(squares)) throw Unscorable();
  return {.squares = squares, .along = along};
}

std::optional<ItemCodes> ItemCodes::adopt(const RowSet& items, Metric metric,
                                          std::string_view block) {
  ItemCodes codes;
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): only `encode` writes
  const Block parts = carve(codes, items, metric, const_cast<char*>(block.data()));
  const auto is_row = [&](int64_t row) { return row >= 0 && row < items.rows; };
  if (parts.bytes != block.size() || parts.header->version != Header().version ||
      (parts.header->narrow != 0) != code_format(items.columns).narrow ||
      !std::all_of(codes.rows, codes.rows + codes.count, is_row)) {
    return {};
  }
  codes.encoder = make_encoder(items.columns, metric, parts.centre);
  codes.encoder.frame.unit = parts.header->unit;
  return codes;
}

std::optional<ItemCodes> ItemCodes::encode(const RowSet& items, Metric metric,
                                           const std::vector<double>& centre, Job& job) {
  ItemCodes codes;
  // Few rows, as an allow-list leaves, are encoded sooner than fresh pages arrive.
  if (const size_t bytes = kept_bytes(items, metric); bytes <= size_t{8} << 20) {
    codes.storage = allocate_scratch(bytes, job);
    std::memset(codes.storage.get(), 0, bytes);
  } else {
    codes.storage = allocate_zeroed(bytes);
  }
  const Block parts = carve(codes, items, metric, codes.storage.get());
  std::ranges::copy(centre, parts.centre);
  Encoder& encoder = codes.encoder = make_encoder(items.columns, metric, parts.centre);
  const int64_t count = items.rows;
  const int64_t group_count = ceil_div(count, group_rows);
  const int workers = encoding_workers(items, job);

  const auto sums = make_scratch<RowSums>(count, job);
  const auto sorted = make_scratch<KeyedRow>(count, job);
  std::vector<double> radii(group_count);
  job.for_each(group_count, workers, [&](int64_t group, int /*worker*/) {
    double radius = 0;
    for (int64_t id = group * group_rows; id < std::min(count, (group + 1) * group_rows); ++id) {
      sums[id] = codes.sums_of(items.stored, items.row(id));
      const Placement placement = place(encoder.frame, sums[id]);
      sorted[id] = {.key = order_key(metric, placement), .row = id};
      radius = std::max(radius, placement.radius);
    }
    radii[group] = radius;
  });
  encoder.frame.unit = unit_for(std::ranges::max(radii));
  if (encoder.frame.unit == infinity) return {};
  *parts.header = {.narrow = encoder.format.narrow ? 1U : 0U, .unit = encoder.frame.unit};
  const std::span all(sorted.get(), count);
  // Equal keys keep the order of their ids, so that the codes do not depend on the threads.
  const auto before = [](const KeyedRow& a, const KeyedRow& b) {
    return a.key != b.key ? a.key < b.key : a.row < b.row;
  };
  sort(all, before, job.workers_for(20.0 * static_cast<double>(count)), job);

  std::vector<std::uint64_t> first_keys(group_count);
  for (int64_t group = 0; group < group_count; ++group) {
    first_keys[group] = sorted[group * group_rows].key;
  }
  const std::vector<int64_t> order = order_groups(first_keys);
  const int64_t floats = scratch_floats(encoder.format);
  const auto scratch = make_scratch<float>(workers * floats, job);
  job.for_each(group_count, workers, [&](int64_t group, int worker) {
    const int64_t first = order[group] * group_rows;
    const auto rows = all.subspan(first, std::min<int64_t>(group_rows, count - first));
    encode_group(codes, items, sums.get(), rows, group, &scratch[worker * floats]);
    job.advance(group_rows);
  });
  return codes;
}

EncodedQuery ItemCodes::encode_query(const MatrixView& query, const QueryPlacement& placement,
                                     float* scratch, std::int32_t* code) const {
  const CodeFormat format = encoder.format;
  const int64_t stride = format.scratch_stride();
  const float scale = rotate_row(encoder, query, query.data, placement.row, placement.unit, scratch,
                                 scratch + stride);
  auto* quantised = reinterpret_cast<std::int32_t*>(scratch + (2 * stride));
  const CodeSums sums = quantise_row(format, scratch, scale, quantised);
  std::copy_n(quantised, format.words, code);

  // The raise times the sum of one half of each of words [first, end).
  const auto raise = [&](int64_t first, int64_t end, int half) {
    int sum = 0;
    for (int64_t w = first; w < std::min(end, format.words); ++w) {
      sum += static_cast<std::int8_t>(code[w] >> (16 * half)) +
             static_cast<std::int8_t>(code[w] >> ((16 * half) + 8));
    }
    return sum * format.range();
  };
  for (int64_t i = 0; format.words + i < format.query_words(); ++i) {
    // Narrow sums wrap around on the way, and still end on the right value.
    const auto start = [&](int half) -> std::uint32_t {
      return static_cast<std::uint16_t>(
          -raise(i * narrow_chunk_words, (i + 1) * narrow_chunk_words, half));
    };
    code[format.words + i] =
        format.narrow ? static_cast<std::int32_t>(start(0) | (start(1) << 16)) : 0;
  }
  return {.bound = {.code = bound_code(scale, sums, format.width()),
                    .weight = placement.weight,
                    .floor = placement.floor},
          .raise = format.narrow ? 0 : raise(0, format.words, 0) + raise(0, format.words, 1)};
}

}  // namespace ilk::knn
