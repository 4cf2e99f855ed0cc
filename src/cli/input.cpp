// The options for reading, and a source that counts its rows and can read them ahead.
#include "cli/input.hpp"

#include <algorithm>
#include <utility>

#include "cli/console.hpp"
#include "io/format.hpp"
#include "io/source.hpp"

namespace ilk::cli {

void add_reading_arguments(std::vector<Argument>& arguments, LoadOptions& options,
                           const std::string& role) {
  using Text = const std::string&;
  const std::string prefix = role.empty() ? "--" : fmt::format("--{}-", role);
  const auto set_header = [&options, prefix](bool header) {
    return [&options, prefix, header](Text) {
      if (options.header == !header) {
        throw InputError(fmt::format("give {0}header or {0}no-header, not both", prefix));
      }
      options.header = header;
    };
  };
  std::vector<Argument> reading{
      {"format", "FORMAT", "npy, fvecs, csv, glove, mtx, libsvm, npz... (default: by suffix)",
       [&](Text text) {
         io::parse_format(text);
         options.format = text;
       }},
      {"header", "", "The first row of a CSV input holds column names", set_header(true)},
      {"no-header", "", "It holds data (default: decide from the file)", set_header(false)},
      {"id-column", "COLUMN", "The CSV column that names the rows: its name, or its number from 0",
       [&](Text text) { options.id_column = text; }},
      {"tensor", "NAME", "The tensor of a safetensors file (default: its only matrix)",
       [&](Text text) { options.tensor = text; }},
      {"columns", "N", "The width of LIBSVM rows (default: the largest feature + 1)",
       [&](Text text) {
         options.columns = parse_integer<int64_t>(text);
         io::check_columns(options.columns);
       }}};
  if (role.empty()) {
    reading.push_back({"text-type", "TYPE",
                       "For text: float32, or float64 (default for mtx and libsvm)",
                       [&](Text text) {
                         options.text_type = parse_element_type(text);
                         io::check_text_type(*options.text_type);
                       }});
  }
  for (Argument& argument : reading) {
    argument.names = prefix + argument.names;
    argument.hidden = !role.empty();
    arguments.push_back(std::move(argument));
  }
}

LoadOptions with_defaults(LoadOptions own, const LoadOptions& shared) {
  if (own.format.empty()) own.format = shared.format;
  if (!own.header) own.header = shared.header;
  if (own.id_column.empty()) own.id_column = shared.id_column;
  if (own.tensor.empty()) own.tensor = shared.tensor;
  if (own.columns == 0) own.columns = shared.columns;
  own.text_type = shared.text_type;
  own.resources = shared.resources;
  return own;
}

std::string describe(std::span<const fs::path> paths) {
  const std::string first = io::input_name(paths[0]);
  return paths.size() == 1 ? first : fmt::format("{} and {} more", first, paths.size() - 1);
}

Input::Input(std::span<const fs::path> paths, const LoadOptions& options)
    : files_(open_rows(paths, options)) {
  stop_if_signalled();  // as in `read`, since sparse rows have all been read by now
}

int64_t Input::read(void* to, int64_t count) {
  const int64_t found = files_->read(to, count);
  // Ctrl-C also ends the program that feeds a pipe, which looks like the end of the input.
  stop_if_signalled();
  if (following_) {
    const std::scoped_lock lock(mutex_);
    for (int64_t row = streamed_; row < streamed_ + found; ++row) {
      arrived_.push_back((*names())[row]);
    }
  }
  streamed_ += found;
  return found;
}

void Input::survey(Job& job) {
  if (known_rows()) return;
  spill_.emplace(type(), columns(), job.resources());
  const Matrix piece(ceil_div(int64_t{1} << 17, std::max<int64_t>(columns(), 1)), columns(),
                     type());
  job.begin("reading", share_read() ? 1 : 0);
  double reported = 0;
  for (int64_t found = piece.rows(); found == piece.rows();) {
    found = read(piece.data(), piece.rows());
    spill_->append(piece.view().slice(0, found));
    const double share = share_read().value_or(0);
    job.advance(share - std::exchange(reported, share));
  }
}

const Names* Input::names_so_far() {
  if (!following_) return names();
  const std::scoped_lock lock(mutex_);
  for (int64_t row = 0; row < arrived_.size(); ++row) followed_.push_back(arrived_[row]);
  arrived_ = {};
  return &followed_;
}

}  // namespace ilk::cli
