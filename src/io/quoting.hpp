// Writes a user's text so that whatever reads the output takes it for one piece of text.
#pragma once

#include <string>
#include <string_view>

namespace ilk::io {

/// Quotes as RFC 4180 does. An apostrophe goes before what a spreadsheet would take for a formula.
void append_csv_cell(std::string& to, std::string_view text);
/// Stays on one line, with `\t`, `\n`, `\r` and `\\` as escapes. Quotes and formulas as in CSV,
/// except that text such as `-lrb-` or `@user`, which can call nothing, stays as it is.
void append_tsv_cell(std::string& to, std::string_view text);
/// A byte that is not UTF-8 becomes U+FFFD.
void append_json_string(std::string& to, std::string_view text);

}  // namespace ilk::io
