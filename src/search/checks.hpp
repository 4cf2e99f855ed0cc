// The checks on a search's arguments, and their messages.
#pragma once

#include <string_view>

#include "core/job.hpp"
#include "ilk/search.hpp"

namespace ilk::knn {

/// Checks the shape of "items" or "queries", and returns the view with its device spelled out.
MatrixView checked_view(const MatrixView& rows, std::string_view name);
void check_dimensions(const MatrixView& items, const MatrixView& queries);

/// A job has one stream, which belongs to one GPU.
void check_same_gpu(Device place, std::string_view name, Device runner);

/// Throws for the first NaN or infinity in `rows`. This is slow: engines detect, and this names.
void check_finite(const MatrixView& rows, std::string_view name, Job& job);

/// `device` as the CPU or one numbered GPU that works.
Device usable_device(Device device);

}  // namespace ilk::knn
