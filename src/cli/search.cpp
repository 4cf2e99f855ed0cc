// ilk search: each query's k best items, or all within a threshold.
#include "ilk/search.hpp"

#include <algorithm>
#include <cmath>

#include "cli/command.hpp"
#include "cli/console.hpp"
#include "cli/filters.hpp"
#include "cli/input.hpp"
#include "io/format.hpp"
#include "io/paths.hpp"
#include "io/result_writer.hpp"

namespace ilk::cli {
namespace {

constexpr int64_t default_k = 10;

struct Request {
  std::vector<fs::path> positional;
  std::vector<fs::path> items;
  std::vector<fs::path> queries;
  LoadOptions reading;
  LoadOptions reading_items;
  LoadOptions reading_queries;
  std::optional<int64_t> k;
  std::optional<double> threshold;
  std::optional<Metric> metric;
  std::optional<fs::path> allow;
  std::optional<fs::path> exclude;
  bool by_number = false;
  io::ResultOptions output;
  Resources resources;
  bool quiet = false;

  [[nodiscard]] std::vector<fs::path> inputs() const {
    std::vector<fs::path> all = items;
    all.insert(all.end(), queries.begin(), queries.end());
    for (const auto& list : {allow, exclude}) {
      if (list) all.push_back(*list);
    }
    return all;
  }
};

/// Whether a shell may have made both names from one pattern, as it would `part-0` and `part-1`.
bool differ_only_in_digits(const fs::path& a, const fs::path& b) {
  const auto without_digits = [](std::string name) {
    std::erase_if(name, [](char letter) { return letter >= '0' && letter <= '9'; });
    return name;
  };
  return a != b && a.has_extension() && without_digits(a) == without_digits(b);
}

void check_request(Request& request) {
  const auto& given = request.positional;
  const size_t room = request.items.empty() ? (request.queries.empty() ? 2 : 1) : 0;
  if (given.size() > room) {
    throw InputError(fmt::format(
        "an argument was not expected: {}. For many files, give --items FILE... and --queries "
        "FILE..., or a pattern in quotes",
        given[room].string()));
  }
  if (!given.empty()) request.items = {given[0]};
  if (given.size() == 2) request.queries = {given[1]};
  if (request.items.empty()) throw InputError("ITEMS is required");
  if (std::ranges::count(request.inputs(), "-") > 1) {
    throw InputError("only one of ITEMS and QUERIES, or of the lists, can be standard input");
  }
  if (!request.k && !request.threshold) request.k = default_k;
  request.output.ragged = !request.k;
  request.output.check();
}

/// The library speaks of "items" and "queries"; the user knows them as files.
std::string name_files(std::string_view message, const Request& request) {
  const std::string items = describe(request.items);
  const std::string queries = request.queries.empty() ? items : describe(request.queries);
  for (const auto& [role, file] : {std::pair{"items: ", &items}, {"queries: ", &queries}}) {
    if (message.starts_with(role)) {
      return fmt::format("{}{}", *file, message.substr(message.find(':')));
    }
  }
  if (!message.starts_with("the queries")) return std::string(message);
  return fmt::format("{} (queries: {}, items: {})", message, queries, items);
}

/// Returns the metric.
Metric open_sides(Sides& sides, const Request& request) {
  if (!request.queries.empty()) {
    sides.queries.emplace(request.queries, with_defaults(request.reading_queries, request.reading));
  }
  const fs::path& first = request.items[0];
  if (request.items.size() > 1 || (!is_index_file(first) && io::suffix_of(first) != "ilk")) {
    sides.items.emplace(request.items, with_defaults(request.reading_items, request.reading));
    return request.metric.value_or(SearchOptions().metric);
  }
  const Metric metric = sides.index.emplace(Index::load(first, request.resources)).metric();
  if (request.metric.value_or(metric) == metric) return metric;
  throw InputError(
      fmt::format("{}: the index is for {}, not {}: leave out --metric, or index the "
                  "items again",
                  first.string(), to_string(metric), to_string(*request.metric)));
}

struct Tally {
  int64_t queries = 0;
  int64_t k = 0;
  int64_t pairs = 0;
};

std::string summary(const Tally& tally, Metric metric, const Sides& sides) {
  const bool sparse_items = sides.index ? sides.index->is_sparse() : sides.items->is_sparse();
  const bool sparse_queries = sides.queries ? sides.queries->is_sparse() : sparse_items;
  return fmt::format(
      "{} by {} for {} among {} x {} {}items",
      tally.k < 0 ? counted(tally.pairs, "pair", "pairs") : fmt::format("top {}", tally.k),
      to_string(metric),
      sparse_queries ? counted(tally.queries, "sparse query", "sparse queries")
                     : counted(tally.queries, "query", "queries"),
      sides.index ? sides.index->size() : sides.items->count(),
      sides.index ? sides.index->dimensions() : sides.items->columns(),
      sparse_items ? "sparse " : "");
}

void run_search(Request request) {
  Console console(request.resources, request.quiet);
  request.reading.resources = request.resources;
  if (request.positional.size() == 2 &&
      differ_only_in_digits(request.items[0], request.queries[0])) {
    console.warn(
        fmt::format("taking {} as the queries; if both files hold items, give them after "
                    "--items, and otherwise give it after --queries",
                    request.queries[0].string()));
  }
  request.items = io::expand_paths(request.items);
  request.queries = io::expand_paths(request.queries);
  // The search's own job reports the progress while results are written.
  const Resources unreported = signals_only(request.resources);
  Job writing(unreported);
  io::ResultWriter writer(request.output, request.inputs(), writing);
  check_device(request.resources);

  Job reading(request.resources);
  Sides sides;
  const Metric metric = open_sides(sides, request);
  ListFiles lists(sides, request.by_number, console, reading);
  SearchRequest wanted{
      .k = request.k,
      .threshold = request.threshold,
      .filter = {.allow = lists.read(request.allow), .exclude = lists.read(request.exclude)}};
  if (sides.queries) {
    sides.queries->follow_names();
    wanted.queries.emplace(*sides.queries);
  }

  Tally tally;
  const auto index_names = sides.index ? sides.index->names() : nullptr;
  const Names* item_names = sides.index ? index_names.get() : sides.items->names();
  const auto sink = [&](const ResultBatch& batch) {
    if (!writer.is_regular()) console.hide_progress();
    writer.write(batch, {.metric = metric,
                         .queries = sides.queries ? sides.queries->names_so_far() : item_names,
                         .items = item_names});
    tally = {.queries = tally.queries + batch.queries,
             .k = batch.k,
             .pairs = tally.pairs + std::ssize(batch.ids)};
  };
  try {
    if (sides.index) {
      sides.index->search(wanted, sink, request.resources);
    } else {
      search(*sides.items, wanted, sink, {.metric = metric, .resources = request.resources});
    }
  } catch (const InputError& error) {
    throw InputError(name_files(error.what(), request));
  }
  stop_if_signalled();
  writer.commit();
  console.summarise(summary(tally, metric, sides));
}

double parse_threshold(const std::string& text) {
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error == std::errc{} && end == text.data() + text.size() && std::isfinite(value))
    return value;
  throw InputError(fmt::format("'{}' is not a finite number", text));
}

std::vector<Argument> arguments_of(Request& request) {
  using Text = const std::string&;
  std::vector<Argument> arguments{
      {"ITEMS", "FILE",
       "Vectors or a saved index; a folder or a quoted pattern for many files; - for standard "
       "input",
       [&](Text text) { request.positional.insert(request.positional.begin(), text); }},
      many({"QUERIES", "FILE",
            "One file, folder or pattern; without it, each item finds its neighbours among the "
            "others",
            [&](Text text) { request.positional.emplace_back(text); }}),
      many({"--items", "FILE", "Many files of items, in place of ITEMS",
            [&](Text text) { request.items.emplace_back(text); }}),
      many({"--queries", "FILE", "Many files of queries, in place of QUERIES",
            [&](Text text) { request.queries.emplace_back(text); }}),
      {"-k", "N",
       fmt::format("Results for each query (default: {}, or all within the threshold)", default_k),
       [&](Text text) {
         request.k = parse_integer<int64_t>(text);
         result_columns(*request.k, 0);
       }},
      {"--threshold", "SCORE", "The least product or cosine, or the largest distance, to report",
       [&](Text text) { request.threshold = parse_threshold(text); }},
      metric_argument(request.metric),
      {"--allow", "FILE",
       "Find only these items: an id or name on each line, or pairs of query and item",
       [&](Text text) { request.allow = text; }},
      {"--exclude", "FILE", "Never find these items, listed in the same way",
       [&](Text text) { request.exclude = text; }},
      by_number_argument(request.by_number),
      {"-o,--output", "FILE",
       ".tsv, .csv, .jsonl, .npy, .ivecs or .ibin (default: TSV on standard output)",
       [&](Text text) { request.output.path = text; }},
      {"--output-format", "FORMAT", "tsv, csv, jsonl, npy, ivecs or big-ann (default: by suffix)",
       [&](Text text) { request.output.format = text; }},
      {"--scores", "FILE", "Also write the table of scores: .npy, .fvecs or .fbin",
       [&](Text text) { request.output.scores = text; }}};
  add_reading_arguments(arguments, request.reading);
  add_reading_arguments(arguments, request.reading_items, "items");
  add_reading_arguments(arguments, request.reading_queries, "queries");
  add_job_arguments(arguments, request.resources, request.quiet);
  return arguments;
}

}  // namespace

Command search_command() {
  const auto request = std::make_shared<Request>();
  return {.name = "search",
          .help = "Find each query's k best items, or all within a threshold, exactly",
          .note =
              "--format, --header, --no-header, --id-column, --tensor and --columns apply to both\n"
              "inputs. For one alone, write --items-format, --queries-no-header and so on.",
          .example = "ilk search items.npy queries.csv -k 5 --metric cosine -o top.tsv",
          .arguments = arguments_of(*request),
          .check = [request] { check_request(*request); },
          .run = [request] { run_search(*request); }};
}

}  // namespace ilk::cli
