// The host's part in encoding items, for every device: the centre, and the order of the groups.
#pragma once

#include <span>
#include <vector>

#include "core/job.hpp"
#include "core/rows.hpp"
#include "search/frame.hpp"

namespace ilk::knn {

/// `Frame::centre`, from a sample of evenly spaced rows. Any centre gives the same answers.
std::vector<double> find_centre(const RowSet& items, Metric metric, Job& job);
Frame make_frame(Metric metric, std::span<const double> centre);

/// Takes the first `order_key` of each group of sorted rows, and says which group to store, and so
/// to screen, first, second and so on. Bands keep their order, and the last group, which may be
/// short, stays last. Within a band the groups are spread out, so that whatever has been screened
/// so far is a fair sample and sets a useful threshold.
std::vector<int64_t> order_groups(std::span<const std::uint64_t> first_keys);

}  // namespace ilk::knn
