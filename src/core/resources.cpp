// Devices and sizes as users write them.
#include "ilk/resources.hpp"

#include <fmt/format.h>

#include <charconv>
#include <cmath>

#include "core/text.hpp"
#include "ilk/error.hpp"

namespace ilk {

Device parse_device(std::string_view text) {
  const std::string name = ascii_lower(text);
  if (name == "auto") return {};
  if (name == "cpu") return Device::cpu();
  if (name == "cuda") return Device::cuda();
  constexpr std::string_view prefix = "cuda:";
  if (name.starts_with(prefix)) {
    int index = -1;
    const char* last = name.data() + name.size();
    const auto [end, error] = std::from_chars(name.data() + prefix.size(), last, index);
    if (error == std::errc{} && end == last && index >= 0) return Device::cuda(index);
  }
  throw InputError(fmt::format("unknown device '{}': use auto, cpu, cuda or cuda:N", text));
}

std::string to_string(Device device) {
  if (!device.is_cuda()) return device.kind == Device::Kind::cpu ? "cpu" : "auto";
  return device.index < 0 ? "cuda" : fmt::format("cuda:{}", device.index);
}

std::size_t parse_bytes(std::string_view text) {
  const std::string lower = ascii_lower(text);
  double value = 0;
  const auto [end, error] = std::from_chars(lower.data(), lower.data() + lower.size(), value);
  std::string_view unit(end, lower.data() + lower.size());
  if (unit.starts_with(' ')) unit.remove_prefix(1);
  constexpr std::string_view prefixes = "kmgt";
  if (const auto power = prefixes.find(unit.empty() ? 'b' : unit[0]);
      power != std::string_view::npos) {
    value = std::ldexp(value, 10 * static_cast<int>(power + 1));
    unit.remove_prefix(unit.substr(1).starts_with('i') ? 2 : 1);
  }
  const bool in_range = value >= 1 && value < 0x1p62;
  if (error != std::errc{} || !(unit.empty() || unit == "b") || !in_range) {
    throw InputError(fmt::format("'{}' is not a size: write it like 4G, 512M or 1000000", text));
  }
  return static_cast<std::size_t>(value);
}

std::string format_bytes(std::size_t bytes) {
  if (bytes < 1024) return fmt::format("{}B", bytes);
  double value = static_cast<double>(bytes) / 1024;
  std::string_view units = "KMGT";
  for (; value >= 1024 && units.size() > 1; units.remove_prefix(1)) value /= 1024;
  return fmt::format("{}{}", std::ceil(value * 10) / 10, units[0]);
}

}  // namespace ilk
