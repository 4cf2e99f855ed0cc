// ilk index: builds a saved index, and changes, describes and verifies one.
#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "cli/command.hpp"
#include "cli/console.hpp"
#include "cli/input.hpp"
#include "ilk/search.hpp"
#include "io/format.hpp"
#include "io/id_list.hpp"
#include "io/paths.hpp"

namespace ilk::cli {
namespace {

using Text = const std::string&;

struct Request {
  fs::path index;
  std::vector<fs::path> items;
  std::optional<fs::path> ids;
  std::optional<Metric> metric;
  bool by_number = false;
  LoadOptions reading;
  bool quiet = false;

  [[nodiscard]] const Resources& resources() const { return reading.resources; }
};

/// Ids for new items or, with an index, ids or names of items that it must have.
std::optional<std::vector<int64_t>> read_ids(const Request& request, const Index* index = nullptr) {
  if (!request.ids) return {};
  const auto names = index != nullptr && !request.by_number ? index->names() : nullptr;
  const io::Keys keys(names.get(),
                      [&](int64_t id) { return index == nullptr || index->contains(id); });
  Job job(request.resources());
  io::IdList list = io::read_id_list(*request.ids, keys, {}, job);
  if (list.unknown > 0) throw InputError(list.first_unknown);
  return std::move(list.ids);
}

/// The library speaks of "items" and "ids"; the user knows them as files.
template <class Action>
auto naming_files(const Request& request, Action action) {
  try {
    return action();
  } catch (const InputError& error) {
    const std::string_view message = error.what();
    const std::string_view rest = message.substr(std::min(message.find(':'), message.size()));
    if (message.starts_with("ids: ") && request.ids)
      throw InputError(describe({&*request.ids, 1}).append(rest));
    if (message.starts_with("items: ") && !request.items.empty()) {
      throw InputError(describe(request.items).append(rest));
    }
    throw;
  }
}

std::string build(Request& request, Console& /*console*/) {
  const auto ids = read_ids(request);
  Input items(request.items, request.reading);
  std::vector<fs::path> inputs = request.items;
  if (request.ids) inputs.push_back(*request.ids);
  IndexOptions options{.resources = request.resources()};
  options.metric = request.metric.value_or(options.metric);
  if (ids) options.ids = *ids;
  const int64_t count = write_index(items, request.index, options, inputs);
  return fmt::format("indexed {} x {} {}{} items for {}", count, items.columns(),
                     items.is_sparse() ? "sparse " : "", to_string(items.type()),
                     to_string(options.metric));
}

/// Waits for other programs that are changing the index, so that no change is lost.
std::unique_ptr<io::Descriptor> lock_index(const fs::path& path, Job& job) {
  job.begin("waiting", 0);
  while (true) {
    auto file = std::make_unique<io::Descriptor>(
        open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), path.string(), job);
    // Some network file systems have no locks, and the change then goes ahead without one.
    const bool busy = flock(file->number(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    // The last holder has put a new file in the place of the one that it locked.
    io::FileStatus now{};
    if (!busy && stat(path.c_str(), &now) == 0 && now.st_ino == file->status().st_ino) return file;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    job.advance();
  }
}

/// `change` returns what it has done.
template <class Change>
std::string update(const Request& request, Change change) {
  Job job(request.resources());
  const auto lock = lock_index(request.index, job);
  Index index = Index::load(request.index, request.resources());
  const std::string done = change(index);
  index.save(request.index);
  return fmt::format("{}; the index has {}", done, index.size());
}

std::string add(Request& request, Console& console) {
  return update(request, [&](Index& index) {
    const auto ids = read_ids(request);
    Input items(request.items, request.reading);
    if (items.names() != nullptr) {
      console.warn("the names of added items are not kept: results will show their ids instead");
    }
    const Matrix rows = load(items, request.resources());
    const auto added = ids ? index.add(rows, *ids) : index.add(rows);
    const std::string done = "added " + counted(std::ssize(added), "item", "items");
    return ids || added.empty() ? done : fmt::format("{} with ids from {}", done, added[0]);
  });
}

std::string replace(Request& request, Console& /*console*/) {
  return update(request, [&](Index& index) {
    const auto ids = read_ids(request, &index);
    Input items(request.items, request.reading);
    index.replace(*ids, load(items, request.resources()));
    return "replaced " + counted(std::ssize(*ids), "item", "items");
  });
}

std::string remove(Request& request, Console& /*console*/) {
  return update(request, [&](Index& index) {
    auto ids = *read_ids(request, &index);
    std::ranges::sort(ids);
    ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
    index.remove(ids);
    return "removed " + counted(std::ssize(ids), "item", "items");
  });
}

std::string verify(Request& request, Console& /*console*/) {
  const Index index = Index::load(request.index, request.resources());
  index.verify();
  return "verified " + counted(index.size(), "item", "items");
}

void print_info(const fs::path& path) {
  const Index index = Index::load(path, signals_only({.device = Device::cpu()}));
  const auto names = index.names();
  print(fmt::format("items: {}\ndimensions: {}\ntype: {}\nmetric: {}\nnames: {}\nsparse: {}\n",
                    index.size(), index.dimensions(), to_string(index.type()),
                    to_string(index.metric()), names ? "yes" : "no",
                    index.is_sparse() ? "yes" : "no"));
}

Argument required(Argument argument) {
  argument.required = true;
  return argument;
}

Command job_command(const std::shared_ptr<Request>& request, Command command,
                    std::string (*action)(Request&, Console&)) {
  if (std::ranges::count(command.arguments, "ITEMS", &Argument::names) > 0) {
    add_reading_arguments(command.arguments, request->reading);
  }
  add_job_arguments(command.arguments, request->reading.resources, request->quiet);
  command.check = [request] {
    if (std::ranges::count(request->items, "-") + (request->ids == "-" ? 1 : 0) > 1) {
      throw InputError("only one input can be standard input");
    }
  };
  command.run = [request, action] {
    Console console(request->reading.resources, request->quiet);
    request->items = io::expand_paths(request->items);
    check_device(request->resources());
    console.summarise(naming_files(*request, [&] { return action(*request, console); }));
  };
  return command;
}

}  // namespace

std::vector<Command> index_commands() {
  const auto request = std::make_shared<Request>();  // only one of the commands runs
  const Argument index =
      required({"INDEX", "FILE", "A saved index", [request](Text text) { request->index = text; }});
  const Argument items = required(
      many({"ITEMS", "FILE", "Vectors: files, folders or quoted patterns; - for standard input",
            [request](Text text) { request->items.emplace_back(text); }}));
  const Argument output = required(
      {"-o,--output", "FILE", "The index to write, such as items.ilk", [request](Text text) {
         // In `-o part-*.npy`, the first part would be lost.
         const std::string suffix = io::unpacked_suffix_of(text);
         if (suffix != "bin" && (io::format_by_suffix(suffix) || io::is_foreign(suffix) ||
                                 suffix == "txt" || suffix == "vec")) {
           throw InputError(fmt::format("{} is no name for an index: end it in .ilk", text));
         }
         request->index = text;
       }});
  const auto ids = [&](const char* help) {
    return Argument{"--ids", "FILE", help, [request](Text text) { request->ids = text; }};
  };
  const Argument new_ids = ids("An int64 id for each item: one on each line, or npy");
  const Argument old_ids = required(ids("The items' ids or names: one on each line, or npy"));
  const Argument by_number = by_number_argument(request->by_number);
  return {job_command(
              request,
              {.name = "index",
               .help = "Save items as an index, which ilk search opens at once",
               .note = "A saved index also has: ilk index add, replace, remove, info and verify.",
               .example = "ilk index items.npy -o items.ilk --metric cosine",
               .arguments = {items, output, metric_argument(request->metric), new_ids}},
              build),
          job_command(request,
                      {.name = "index add",
                       .help = "Add items to a saved index",
                       .arguments = {index, items, new_ids}},
                      add),
          job_command(request,
                      {.name = "index replace",
                       .help = "Give some of its items new vectors",
                       .arguments = {index, items, old_ids, by_number}},
                      replace),
          job_command(request,
                      {.name = "index remove",
                       .help = "Remove items from it; the others keep their ids",
                       .arguments = {index, old_ids, by_number}},
                      remove),
          {.name = "index info",
           .help = "Show its size, element type and metric",
           .arguments = {index},
           .run = [request] { print_info(request->index); }},
          job_command(request,
                      {.name = "index verify",
                       .help = "Check all of it against its checksums",
                       .arguments = {index}},
                      verify)};
}

}  // namespace ilk::cli
