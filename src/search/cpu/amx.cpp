// Two tiles of queries times two panels of items, into four tiles of sums.
#include "search/cpu/amx.hpp"

#include <array>

#ifdef __x86_64__
#include <immintrin.h>

namespace ilk::knn {
namespace {

constexpr int tile_rows = 16;
constexpr int line_words = 16;

struct alignas(64) TileShapes {
  std::uint8_t palette = 1;
  std::array<std::uint8_t, 15> reserved{};
  std::array<std::uint16_t, 16> row_bytes{64, 64, 64, 64, 64, 64, 64, 64};
  std::array<std::uint8_t, 16> rows{16, 16, 16, 16, 16, 16, 16, 16};
};
constexpr TileShapes shapes;

}  // namespace

AmxTiles::AmxTiles() { asm volatile("ldtilecfg %0" ::"m"(shapes)); }

// Tiles in use make every context switch save 8 KB more.
AmxTiles::~AmxTiles() { asm volatile("tilerelease"); }

[[gnu::target("amx-tile,amx-int8")]] void AmxTiles::multiply(
    const std::int32_t* group, int64_t words, const std::int32_t* codes, int64_t stride, Dots* dots,
    const std::int32_t*& ahead, const std::int32_t* ahead_end) const {
  // g++ does not know that the tile instructions touch memory.
  asm volatile("" ::: "memory");
  const std::int32_t* line = ahead;
  for (int item = 0; item < group_rows; item += 2 * panel_rows) {
    const std::int32_t* panel = group + (item * words);
    _tile_zero(0);
    _tile_zero(1);
    _tile_zero(2);
    _tile_zero(3);
    for (int64_t w = 0; w < words; w += line_words) {
      // The queries are read four times and should stay in L1; the items only pass through.
      _tile_loadd(4, codes + w, 4 * stride);
      _tile_stream_loadd(6, panel + (w * panel_rows), 64);
      _tile_dpbsud(0, 4, 6);
      _tile_stream_loadd(7, panel + ((words + w) * panel_rows), 64);
      _tile_dpbsud(1, 4, 7);
      _tile_loadd(5, codes + (tile_rows * stride) + w, 4 * stride);
      _tile_dpbsud(2, 5, 6);
      _tile_dpbsud(3, 5, 7);
      for (int i = 0; i < 4 && line < ahead_end; ++i, line += line_words)
        __builtin_prefetch(line, 0, 2);
    }
    _tile_stored(0, dots[0] + item, sizeof(Dots));
    _tile_stored(1, dots[0] + item + panel_rows, sizeof(Dots));
    _tile_stored(2, dots[tile_rows] + item, sizeof(Dots));
    _tile_stored(3, dots[tile_rows] + item + panel_rows, sizeof(Dots));
  }
  ahead = line;
  asm volatile("" ::: "memory");
}

}  // namespace ilk::knn
#endif
