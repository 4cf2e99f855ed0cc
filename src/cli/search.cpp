// ilk search: each query's k best items.
#include "ilk/search.hpp"

#include <filesystem>
#include <memory>
#include <optional>

#include "cli/command.hpp"
#include "cli/console.hpp"
#include "ilk/io.hpp"
#include "io/format.hpp"
#include "io/result_writer.hpp"
#include "io/source.hpp"

namespace ilk::cli {
namespace {

namespace fs = std::filesystem;

struct Request {
  fs::path items;
  std::optional<fs::path> queries;
  fs::path output = "-";
  int64_t k = 10;
  LoadOptions load;
  SearchOptions search;
  bool quiet = false;
};

/// The library speaks of "items" and "queries"; the user knows them as files.
std::string name_files(std::string_view message, const Request& request) {
  const std::string items = io::input_name(request.items);
  const std::string queries = io::input_name(request.queries.value_or(request.items));
  for (const auto& [role, file] : {std::pair{"items: ", &items}, {"queries: ", &queries}}) {
    if (message.starts_with(role))
      return fmt::format("{}{}", *file, message.substr(message.find(':')));
  }
  if (!request.queries) return fmt::format("{} (items: {})", message, items);
  return fmt::format("{} (queries: {}, items: {})", message, queries, items);
}

SearchResult find(const Matrix& items, const std::optional<Matrix>& queries,
                  const Request& request) {
  try {
    return queries ? search(items, *queries, request.k, request.search)
                   : neighbors(items, request.k, request.search);
  } catch (const InputError& error) {
    throw InputError(name_files(error.what(), request));
  }
}

void run_search(Request request) {
  Console console(request.search.resources, request.quiet);
  request.load.resources = request.search.resources;
  Job job(request.search.resources);
  const std::vector inputs{request.items, request.queries.value_or(request.items)};
  io::ResultWriter writer(request.output, inputs, job);

  search({}, {}, request.k, request.search);  // an unusable device shows before any long read

  // The queries are the smaller file, so a mistake in them shows at once.
  std::optional<Matrix> queries;
  if (request.queries) queries = load(*request.queries, request.load);
  const Matrix items = load(request.items, request.load);
  // Ctrl-C also ends the program that feeds a pipe, which looks like the end of the input.
  stop_if_signalled();
  const SearchResult result = find(items, queries, request);

  if (!writer.is_regular()) console.hide_progress();
  writer.write(result);
  stop_if_signalled();
  writer.commit();
  console.summarise(fmt::format(
      "top {} by {} for {} {} among {} x {} items", result.k, to_string(request.search.metric),
      result.queries, result.queries == 1 ? "query" : "queries", items.rows(), items.columns()));
}

std::vector<Argument> arguments_of(Request& request) {
  using Text = const std::string&;
  const auto set_header = [&request](bool header) {
    return [&request, header](Text) {
      if (request.load.header == !header)
        throw InputError("give --header or --no-header, not both");
      request.load.header = header;
    };
  };
  std::vector<Argument> arguments{
      {"ITEMS", "FILE", "Vectors: npy, fvecs or CSV, also as .gz or .zst; - is standard input",
       [&](Text text) { request.items = text; }, true},
      {"QUERIES", "FILE", "Without it, each item is a query and is left out of its own results",
       [&](Text text) { request.queries = text; }},
      {"-k", "N", fmt::format("Results for each query (default: {})", request.k),
       [&](Text text) {
         request.k = parse_integer<int64_t>(text);
         result_columns(request.k, 0);
       }},
      {"--metric", "METRIC",
       fmt::format("ip (inner product), cosine or l2 (default: {})",
                   to_string(request.search.metric)),
       [&](Text text) { request.search.metric = parse_metric(text); }},
      {"-o,--output", "FILE", "TSV, or CSV if it ends in .csv (default: standard output)",
       [&](Text text) {
         request.output = text;
         io::result_separator(request.output);
       }},
      {"--format", "FORMAT", "npy, fvecs or csv, for both inputs (default: by suffix)",
       [&](Text text) {
         io::parse_format(text);
         request.load.format = text;
       }},
      {"--header", "", "The first row of each CSV input holds column names", set_header(true)},
      {"--no-header", "", "It holds data (default: decide from the file)", set_header(false)}};
  add_job_arguments(arguments, request.search.resources, request.quiet);
  return arguments;
}

}  // namespace

Command search_command() {
  const auto request = std::make_shared<Request>();
  return {.name = "search",
          .help = "Find each query's k best items, exactly",
          .example = "ilk search items.npy queries.csv -k 5 --metric cosine -o top.tsv",
          .arguments = arguments_of(*request),
          .check =
              [request] {
                if (request->items == "-" && request->queries == "-") {
                  throw InputError("only one of ITEMS and QUERIES can be standard input");
                }
              },
          .run = [request] { run_search(*request); }};
}

}  // namespace ilk::cli
