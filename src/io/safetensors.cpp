// safetensors: the length of a JSON header, that header, and the bytes of the tensors.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <simdjson.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "io/array.hpp"
#include "io/cells.hpp"
#include "io/reader.hpp"

namespace ilk::io {
namespace {

constexpr size_t length_bytes = 8;
constexpr std::uint64_t longest_header = 100'000'000;  // the format's own limit

struct Tensor {
  std::string name;
  std::string dtype;
  std::vector<int64_t> shape;
  std::vector<int64_t>
      offsets;  ///< of its first byte and past its last, counted from the header's end
};

std::uint64_t header_length(std::string_view start) {
  std::uint64_t length = 0;
  std::memcpy(&length, start.data(), std::min(start.size(), length_bytes));
  return length;
}

std::vector<int64_t> integers_in(simdjson::dom::array list) {
  std::vector<int64_t> integers;
  for (const simdjson::dom::element element : list) integers.push_back(element.get_int64());
  return integers;
}

std::vector<Tensor> read_tensors(Source& source) {
  if (!is_safetensors(source)) {
    source.refuse("this is not safetensors: it does not start with a length and a JSON header");
  }
  std::string json(header_length(source.peek(length_bytes)), '\0');
  source.skip(length_bytes);
  if (source.read(json) < json.size()) source.refuse("the safetensors header is truncated");
  std::vector<Tensor> tensors;
  try {
    simdjson::dom::parser parser;
    for (const auto [name, entry] : simdjson::dom::object(parser.parse(json))) {
      if (name == "__metadata__") continue;
      tensors.push_back({.name = std::string(name),
                         .dtype = std::string(std::string_view(entry["dtype"])),
                         .shape = integers_in(entry["shape"]),
                         .offsets = integers_in(entry["data_offsets"])});
    }
  } catch (const simdjson::simdjson_error& error) {
    source.refuse(fmt::format("the safetensors header is damaged: {}", error.what()));
  }
  for (const auto& [name, dtype, shape, offsets] : tensors) {
    if (offsets.size() != 2 || offsets[0] < 0 || offsets[0] > offsets[1] ||
        offsets[1] > int64_t{1} << 62) {
      source.refuse(fmt::format("the offsets of the tensor {} are damaged", in_quotes(name)));
    }
  }
  return tensors;
}

bool is_matrix(const Tensor& tensor) { return tensor.shape.size() == 2; }

std::string listing(std::vector<Tensor> tensors) {
  constexpr size_t most = 20;
  std::ranges::stable_partition(tensors, is_matrix);
  std::vector<std::string> entries;
  for (const Tensor& tensor : std::span(tensors).first(std::min(tensors.size(), most))) {
    entries.push_back(
        fmt::format("{:?} ({} {})", tensor.name, tensor.dtype, fmt::join(tensor.shape, " x ")));
  }
  if (tensors.size() > most) entries.push_back(fmt::format("{} more", tensors.size() - most));
  return fmt::format("{}", fmt::join(entries, ", "));
}

const Tensor& choose(const std::vector<Tensor>& tensors, std::string_view name,
                     const Source& source) {
  if (tensors.empty()) source.refuse("the file holds no tensors");
  if (!name.empty()) {
    const auto found = std::ranges::find(tensors, name, &Tensor::name);
    if (found != tensors.end()) return *found;
    source.refuse(
        fmt::format("there is no tensor {}: choose among {}", in_quotes(name), listing(tensors)));
  }
  if (tensors.size() == 1) return tensors[0];
  if (std::ranges::count_if(tensors, is_matrix) == 1) {
    return *std::ranges::find_if(tensors, is_matrix);
  }
  source.refuse("choose a tensor with --tensor (tensor= in Python) among " + listing(tensors));
}

Stored stored_type(const Tensor& tensor, const Source& source) {
  const std::string_view dtype = tensor.dtype;
  if (dtype == "BF16") return stored_as(ElementType::bfloat16);
  if (dtype == "BOOL") return stored_as(ElementType::uint8);
  if (const auto bits = dtype.empty() ? std::nullopt : parse_count(dtype.substr(1))) {
    if (const auto stored = stored_by_letter(dtype[0], *bits / 8)) return *stored;
  }
  source.refuse(fmt::format("the tensor {} holds {}, which ilk does not read: convert it to F16",
                            in_quotes(tensor.name), in_quotes(dtype)));
}

}  // namespace

bool is_safetensors(Source& source) {
  const std::string_view start = source.peek(length_bytes + 1);
  return start.size() > length_bytes && start[length_bytes] == '{' && header_length(start) >= 2 &&
         header_length(start) <= longest_header;
}

std::unique_ptr<RowSource> open_safetensors(Source& source, std::string_view tensor) {
  const std::vector<Tensor> tensors = read_tensors(source);
  const Tensor& chosen = choose(tensors, tensor, source);
  ArrayLayout layout = matrix_of(chosen.shape, stored_type(chosen, source), source);
  const int64_t bytes = layout.rows * layout.columns * layout.stored.bytes;
  if (bytes != chosen.offsets[1] - chosen.offsets[0]) {
    source.refuse(fmt::format("the tensor {} takes {} bytes, but its offsets give it {}",
                              in_quotes(chosen.name), bytes,
                              chosen.offsets[1] - chosen.offsets[0]));
  }
  layout.before = chosen.offsets[0];
  for (const Tensor& other : tensors) {
    layout.after = std::max(layout.after, other.offsets[1] - chosen.offsets[1]);
  }
  return open_array(source, layout);
}

}  // namespace ilk::io
