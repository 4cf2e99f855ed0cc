// A subcommand, described without CLI11 so that only main.cpp has to compile it.
#pragma once

#include <fmt/format.h>

#include <charconv>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "ilk/error.hpp"
#include "ilk/resources.hpp"
#include "ilk/search.hpp"

namespace ilk::cli {

struct Argument {
  std::string names;  ///< "-o,--output", or "ITEMS" for a positional argument
  std::string value;  ///< what help calls the value; empty for a flag
  std::string help;
  /// Stores the value. An `InputError` from here is bad usage.
  std::function<void(const std::string&)> take;
  bool required = false;
  bool many = false;  ///< `take` is called for each of any number of values
  bool hidden = false;
};

inline Argument many(Argument argument) {
  argument.many = true;
  return argument;
}

struct Command {
  std::string name;  ///< one word, or two
  std::string help;
  std::string note{};  ///< below the options
  std::string example{};
  std::vector<Argument> arguments{};
  /// Checks the arguments against each other. An `InputError` from here is bad usage.
  std::function<void()> check = [] {};
  std::function<void()> run{};
};

std::vector<Command> index_commands();
Command info_command();
Command search_command();

/// Adds what every job takes: the device, the threads, the limits, `--temp-dir` and `--quiet`.
void add_job_arguments(std::vector<Argument>& arguments, Resources& resources, bool& quiet);

Argument metric_argument(std::optional<Metric>& metric);
Argument by_number_argument(bool& by_number);

/// Throws if the device is unusable, so that this shows before any long read.
void check_device(const Resources& resources);

template <class Integer>
Integer parse_integer(const std::string& text) {
  Integer value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error == std::errc::result_out_of_range) {
    throw InputError(fmt::format("{} is out of range", text));
  }
  if (error != std::errc{} || end != text.data() + text.size()) {
    throw InputError(fmt::format("'{}' is not a whole number", text));
  }
  return value;
}

}  // namespace ilk::cli
