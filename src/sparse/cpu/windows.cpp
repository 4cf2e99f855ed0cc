// Deals a panel's entries into steps. Each window starts at the leftmost entry that is left.
#include <algorithm>
#include <utility>

#include "sparse/cpu/slices.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "sparse/cpu/windows.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "sparse/cpu/widen-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ilk::sparse::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// Single loads are faster than a gather instruction.
template <class Tag, class Places>
HWY_INLINE auto gather(Tag tag, const hn::TFromD<Tag>* from, Places wanted) {
  constexpr int lanes = hn::MaxLanes(tag);
  std::int32_t places[lanes];
  hn::StoreU(wanted, hn::DFromV<Places>(), places);
  asm("" : "+m"(places));  // or the compiler would extract them from the register, which is slower
  using Lanes [[gnu::vector_size(lanes * sizeof *from)]] = hn::TFromD<Tag>;
  const auto all = [&]<size_t... Lane>(std::index_sequence<Lane...>) HWY_ATTR {
    return Lanes{from[static_cast<std::uint32_t>(places[Lane])]...};
  }(std::make_index_sequence<lanes>());
  return hn::LoadU(tag, reinterpret_cast<const hn::TFromD<Tag>*>(&all));
}

template <class T>
int64_t pack_as(const MatrixView& rows, int least_entries, const Steps& to) {
  constexpr hn::ScalableTag<T> tag;
  constexpr int lanes = hn::MaxLanes(tag);
  if constexpr (lanes < 8) {
    return -1;
  } else {
    constexpr hn::CappedTag<std::int32_t, lanes> index_tag;
    const int64_t entries = rows.entries();
    if (entries == 0) return 0;
    if (entries > INT32_MAX) return -1;
    const std::int32_t* indices = rows.indices + rows.offsets[0];
    const T* values = static_cast<const T*>(rows.data) + rows.offsets[0];
    std::int32_t starts[lanes + 1];
    for (int64_t lane = 0; lane <= lanes; ++lane)
      starts[lane] =
          static_cast<std::int32_t>(rows.offsets[std::min(lane, rows.rows)] - rows.offsets[0]);
    auto at = hn::LoadU(index_tag, starts);
    const auto end = hn::LoadU(index_tag, starts + 1);
    const auto last_window =
        hn::Set(index_tag, static_cast<std::int32_t>(std::max<int64_t>(rows.columns - lanes, 0)));
    const auto columns_at = [&](auto wanted) HWY_ATTR {
      const auto has_more = hn::Lt(wanted, end);
      return hn::IfThenElse(has_more,
                            gather(index_tag, indices, hn::IfThenElseZero(has_more, wanted)),
                            hn::Set(index_tag, INT32_MAX));
    };
    auto next = columns_at(at);
    int64_t step = 0;
    for (int64_t done = 0; done < entries; ++step) {
      if (step * least_entries >= std::min(entries, (3 * done / 2) + (2 * least_entries)))
        return -1;
      // Loading the entries after these need not wait for the window.
      const auto after = columns_at(hn::Add(at, hn::Set(index_tag, 1)));
      const auto window = hn::Min(hn::MinOfLanes(index_tag, next), last_window);
      const auto picks = hn::Sub(next, window);
      const auto takes = hn::Lt(picks, hn::Set(index_tag, lanes));
      const auto minus_taken = hn::VecFromMask(index_tag, takes);
      constexpr hn::CappedTag<std::int8_t, lanes> pick_tag;
      to.windows[step] = hn::GetLane(window);
      hn::StoreU(hn::DemoteTo(pick_tag, hn::Or(picks, hn::Not(minus_taken))), pick_tag,
                 to.picks + (step * lanes));
      const auto own = gather(tag, values, hn::IfThenElseZero(hn::Lt(at, end), at));
      const auto kept = hn::BitCast(tag, widened<T>(minus_taken));
      hn::StoreU(hn::And(own, kept), tag, static_cast<T*>(to.values) + (step * lanes));
      at = hn::Sub(at, minus_taken);
      next = hn::IfThenElse(takes, after, next);
      done += hn::CountTrue(index_tag, takes);
    }
    return step;
  }
}

int64_t pack_windows(const MatrixView& rows, int least_entries, const Steps& to) {
  return rows.type == ElementType::float64 ? pack_as<double>(rows, least_entries, to)
                                           : pack_as<float>(rows, least_entries, to);
}

}  // namespace
}  // namespace ilk::sparse::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ilk::sparse {

HWY_EXPORT(pack_windows);

int64_t pack_windows(const MatrixView& rows, int least_entries, const Steps& to) {
  return HWY_DYNAMIC_DISPATCH(pack_windows)(rows, least_entries, to);
}

}  // namespace ilk::sparse
#endif
