// The GPU's formats, read back on the host.
#include <set>

#include "core/csr.hpp"
#include "sparse/order.hpp"
#include "sparse/quads.hpp"
#include "sparse/samples.hpp"
#include "sparse/segments.hpp"
#include "sparse/stripes.hpp"

namespace ilk::testing {
namespace {

using namespace sparse;  // NOLINT(google-build-using-namespace)

/// What a kernel would add to each place, and which places it would write.
struct Unpacked {
  std::vector<std::tuple<int64_t, int64_t, float>> entries;
  std::vector<int64_t> written;
};

template <class T>
T read(const std::byte* from, size_t bytes = sizeof(T)) {
  T value{};
  std::memcpy(&value, from, bytes);
  return value;
}

Unpacked through_segments(const MatrixView& rows, Places& places, Job& job) {
  const SegmentPacker packer(rows, places, job);
  std::vector<std::byte> bytes(packer.units() * unit_bytes);
  for (int64_t first = 0; first < packer.units(); first += 37)
    packer.write(&bytes[first * unit_bytes], first, std::min<int64_t>(37, packer.units() - first));
  Unpacked found;
  for (int64_t thread = 0; thread < packer.segments() * warp_lanes; ++thread) {
    const auto segment = read<Segment>(&bytes[bytes_of<Segment>(thread / warp_lanes)]);
    const int64_t lane = thread % warp_lanes;
    const std::byte* step = bytes.data() + (int64_t{segment.start} * unit_bytes);
    const int row =
        read<int>(step + (2 * (lane >> segment.lane_bits)), segment.row_bytes() > 0 ? 2 : 0);
    if (row == no_row) continue;
    const int64_t place = segment.first_place + row;
    if (thread % (1 << segment.lane_bits) == 0) found.written.push_back(place);
    const int width = segment.column_bytes;
    step += segment.row_bytes();
    for (int i = 0; i < segment.steps; ++i, step += (sizeof(float) + width) * warp_lanes) {
      const std::byte* columns = step + bytes_of<float>(warp_lanes);
      const int low = width == 3 ? 2 : width;
      const int64_t column =
          read<int64_t>(columns + (lane * low), low) +
          (read<int64_t>(columns + (lane + (int64_t{low} * warp_lanes)), width - low) << 16);
      if (column + 1 == int64_t{1} << (8 * width)) continue;
      found.entries.emplace_back(place,
                                 segment.first_column + column + (segment.slanted ? place : 0),
                                 read<float>(step + bytes_of<float>(lane)));
    }
  }
  return found;
}

Unpacked through_quads(const MatrixView& rows, Places& places, Job& job) {
  const QuadPacker packer(rows, order_by_first_column(rows, 0.8, job), 12, places, job);
  std::vector<Bundle<float>> bundles(ceil_div(packer.quads(), 4));
  for (int64_t first = 0; first < std::ssize(bundles); first += 5)
    packer.write(&bundles[first], first, std::min<int64_t>(5, std::ssize(bundles) - first));
  const auto mark = [&](int64_t quad) { return bundles.at(quad / 4).marks[quad % 4]; };
  const std::vector<int64_t>& bins = packer.bins();
  const int64_t share = ceil_div(packer.quads(), std::ssize(bins) - 1);
  EXPECT_EQ(bins.back(), packer.quads());
  for (int64_t end = 0; end < std::ssize(bins); ++end) {
    EXPECT_TRUE(bins[end] == 0 || mark(bins[end] - 1) >= most_row_quads);
    for (int64_t first = 0; first < end; ++first)
      EXPECT_LE(bins[end] - bins[first], ((end - first) * share) + packer.slack());
  }
  Unpacked found;
  for (int64_t quad = 0; quad < packer.quads(); ++quad) {
    const bool last = mark(quad) >= most_row_quads;
    const int64_t place = mark(last ? quad : quad + mark(quad)) - most_row_quads;
    if (last) found.written.push_back(place);
    for (int i = 0; i < 4; ++i) {
      if (const int column = bundles[quad / 4].columns[quad % 4][i]; column >= 0)
        found.entries.emplace_back(place, column, bundles[quad / 4].values[quad % 4][i]);
    }
  }
  return found;
}

void add_stripe(const Stripe& stripe, const PackedStripe<float>& packed, Unpacked& found) {
  std::vector<int64_t> place_of(stripe.sums, -1);
  std::iota(place_of.begin(), place_of.begin() + stripe.rows, stripe.first_row);
  place_of[0] = stripe.first_place;
  place_of[stripe.rows - 1] = stripe.last_place;
  std::copy_n(place_of.begin(), stripe.rows, std::back_inserter(found.written));
  for (const SplitRow& split : packed.split_rows)
    std::fill_n(&place_of[split.first_sum], split.sums, std::exchange(place_of[split.row], -2));
  for (size_t phase = 0; phase < 4 * packed.phases.size(); ++phase) {
    const Phases<float>& phases = packed.phases[phase / 4];
    std::set<unsigned> taken;
    for (int thread = 0; thread < stripe_threads; ++thread) {
      const unsigned word = phases.words[thread][phase % 4];
      if (place_of.at(word >> 16) == -1) continue;
      EXPECT_TRUE(taken.insert(word >> 16).second);
      found.entries.emplace_back(place_of[word >> 16],
                                 phases.first_columns[phase % 4] + (word & UINT16_MAX),
                                 phases.values[thread][phase % 4]);
    }
  }
}

Unpacked through_stripes(const MatrixView& rows, Places& places, Job& /*job*/) {
  constexpr int most_sums = 12'000;
  const StripePacker packer(rows, 3, most_sums, places);
  Unpacked found;
  for (const Stripe& stripe : packer.stripes()) {
    EXPECT_LE(stripe.sums, most_sums);
    const auto packed = packer.pack<float>(stripe);
    if (!packed) return {};
    add_stripe(stripe, *packed, found);
  }
  return found;
}

::testing::AssertionResult survives(const Pattern& pattern,
                                    Unpacked (*through)(const MatrixView&, Places&, Job&)) {
  const Resources resources;
  Job job(resources);
  const Sample sample(pattern, 1);
  const Matrix tidy = tidy_csr(sample.view(false), "rows", job);
  const MatrixView& rows = tidy;
  Places places(rows.rows);
  Unpacked found = through(rows, places, job);

  std::vector<int64_t> row_of(rows.rows + places.pieces());
  std::iota(row_of.begin(), row_of.end(), 0);
  for (const CutRow& cut : places.cut_rows()) found.written.push_back(cut.row);
  std::ranges::sort(found.written);
  if (found.written != row_of) return ::testing::AssertionFailure() << pattern.name << ": places";
  for (const CutRow& cut : places.cut_rows())
    std::fill_n(&row_of[rows.rows + cut.first_piece], cut.pieces, cut.row);
  for (auto& [place, column, value] : found.entries) place = row_of.at(place);
  std::ranges::sort(found.entries);
  decltype(found.entries) wanted;
  for (int64_t row = 0; row < rows.rows; ++row) {
    for (int64_t at = rows.offsets[row]; at < rows.offsets[row + 1]; ++at)
      wanted.emplace_back(row, rows.indices[at], tidy.values()[at]);
  }
  return ::testing::AssertionResult(found.entries == wanted) << pattern.name << ": entries";
}

TEST(GpuFormats, HoldEachEntryAndWriteEachPlaceOnce) {
  for (const auto through : {through_segments, through_quads, through_stripes}) {
    for (const Pattern& pattern : patterns) EXPECT_TRUE(survives(pattern, through));
    // The first rows are empty, so that a stripe runs out of sums.
    EXPECT_TRUE(survives({"many rows", 30'000, 90'000, 4,
                          [](double row, double, double draw) {
                            return row < 15'000 ? -1 : (99'000 * draw) - 9000;
                          }},
                         through));
  }
}

TEST(GpuFormats, ALightStripeHasPhasesForItsLongestSum) {
  // The last stripe has 30 entries in all, which go to one sum.
  EXPECT_TRUE(survives({"light", 13'000, 100'000, 750,
                        [](double row, double entry, double draw) {
                          return row < 999 || (row > 12'998 && entry < 30) ? 100'000 * draw : -1;
                        }},
                       through_stripes));
}

TEST(GpuFormats, NoColumnIsMistakenForPadding) {
  // A row's two columns lie 2^8, 2^16, 2^24 or 2^31 apart, less 0 to 2.
  static double gap = 0;
  for (const int bits : {8, 16, 24, 31}) {
    for (const int less : {0, 1, 2}) {
      gap = std::ldexp(1, bits) - less;
      const Pattern far{"far apart", 40, max_sparse_columns, 2,
                        [](double, double entry, double) { return entry * gap; }};
      EXPECT_TRUE(survives(far, through_segments));
      EXPECT_TRUE(survives(far, through_stripes));
    }
  }
}

TEST(Order, UndoesTheShufflingOfABandAndLeavesOtherRowsAlone) {
  const Resources resources;
  Job job(resources);
  const auto order_of = [&](const Pattern& pattern) {
    return order_by_first_column(tidy_csr(Sample(pattern, 3).view(false), "rows", job), 0.8, job);
  };
  const std::vector<std::int32_t> order = order_of(patterns[5]);
  ASSERT_EQ(order.size(), 2100);
  for (int i = 0; i < 2100; ++i) ASSERT_EQ(order[i] * 977 % 2100, i);
  EXPECT_TRUE(
      order_of({"", 3000, 3010, 9, [](double row, double entry, double) { return row + entry; }})
          .empty());
  EXPECT_TRUE(
      order_of({"", 3000, 9000, 20, [](double, double, double draw) { return 9000 * draw; }})
          .empty());
}

TEST(GpuFormats, StripesAreForScatteredColumnsThatMeetInSectors) {
  const auto suits = [](const Pattern& pattern) {
    return StripePacker::suits(Sample(pattern, 2).view(false), 1, 40'000);
  };
  EXPECT_TRUE(
      suits({"", 5000, 100'000, 12, [](double, double, double draw) { return 100'000 * draw; }}));
  EXPECT_FALSE(suits({"", 5000, 100'000, 12,
                      [](double row, double entry, double) { return (19 * row) + entry; }}));
  EXPECT_FALSE(
      suits({"", 5000, 4'000'000, 12, [](double, double, double draw) { return 4e6 * draw; }}));
  EXPECT_FALSE(
      survives({"", 5000, 400'000'000, 12, [](double, double, double draw) { return 4e8 * draw; }},
               through_stripes));
}

}  // namespace
}  // namespace ilk::testing
