// Escapes for CSV, TSV and JSON. Most names need none, and are copied after one look.
#include "io/quoting.hpp"

#include <fmt/format.h>
#include <simdjson.h>

#include <algorithm>
#include <utility>

#include "io/cells.hpp"

namespace ilk::io {
namespace {

constexpr auto npos = std::string_view::npos;

bool is_plain(std::string_view text) {
  return std::ranges::all_of(text, [](char letter) {
    const auto byte = static_cast<unsigned char>(letter);
    return byte >= ' ' && byte != '"' && byte != ',' && byte != ';' && byte != '\\';
  });
}

bool starts_formula(std::string_view text) {
  if (text.empty() || text[0] > '@') return false;
  text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
  return !text.empty() && std::string_view("=+-@").find(text[0]) != npos &&
         text.find_first_not_of("=+-@") != npos && !is_number(text);
}

void append_cell(std::string& to, std::string_view text, bool guarded, bool quoted) {
  if (quoted) to += '"';
  if (guarded) to += '\'';
  if (!quoted) {
    to += text;
    return;
  }
  for (const char letter : text) to.append(letter == '"' ? 2 : 1, letter);
  to += '"';
}

/// The short escape that TSV and JSON have for this character, if any.
std::string_view escape_of(char letter) {
  if (letter == '\t') return "\\t";
  if (letter == '\n') return "\\n";
  if (letter == '\r') return "\\r";
  return letter == '\\' ? "\\\\" : "";
}

/// Of the UTF-8 character with which `text` starts, or 0.
size_t character_length(std::string_view text) {
  for (size_t length = 1; length <= std::min<size_t>(text.size(), 4); ++length) {
    if (simdjson::validate_utf8(text.substr(0, length))) return length;
  }
  return 0;
}

}  // namespace

void append_csv_cell(std::string& to, std::string_view text) {
  append_cell(to, text, starts_formula(text),
              !is_plain(text) || text.starts_with(' ') || text.ends_with(' '));
}

void append_tsv_cell(std::string& to, std::string_view text) {
  const bool guarded = starts_formula(text) && text.find_first_of("=(|!*/^&") != npos;
  if (is_plain(text)) {
    append_cell(to, text, guarded, false);
    return;
  }
  std::string escaped;
  for (const char& letter : text) {
    escaped += escape_of(letter).empty() ? std::string_view(&letter, 1) : escape_of(letter);
  }
  append_cell(to, escaped, guarded, text.starts_with('"'));
}

void append_json_string(std::string& to, std::string_view text) {
  const bool ascii = std::ranges::all_of(text, [](char letter) { return (letter & 0x80) == 0; });
  const bool valid = ascii || simdjson::validate_utf8(text);
  to += '"';
  if (valid && is_plain(text)) to += std::exchange(text, {});
  while (!text.empty()) {
    const size_t length = valid ? 1 : character_length(text);
    if (length == 0) {
      to += "\\ufffd";
    } else if (!escape_of(text[0]).empty()) {
      to += escape_of(text[0]);
    } else if (static_cast<unsigned char>(text[0]) < ' ') {
      to += fmt::format("\\u{:04x}", static_cast<int>(text[0]));
    } else {
      if (text[0] == '"') to += '\\';
      to += text.substr(0, length);
    }
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  to += '"';
}

}  // namespace ilk::io
