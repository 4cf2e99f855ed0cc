// Writes segments and their directory, and reads them back without touching them.
#include "search/index/file.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include "core/budget.hpp"
#include "core/csr.hpp"
#include "io/output_file.hpp"
#include "search/checks.hpp"
#include "search/sweep.hpp"

namespace ilk::knn {
namespace {

/// The directory is a `Summary` and then an `Entry` for each segment.
struct Summary {
  std::uint64_t metric;
  std::uint32_t type;
  std::uint32_t sparse;
  int64_t columns;
  int64_t last_id;
  io::Extent name_bytes;  ///< at offset 0 where there are no names
  io::Extent name_ends;
};

struct Entry {
  std::uint64_t type;
  int64_t rows;
  int64_t first_id;  ///< where `ids` is empty
  io::Extent ids;
  io::Extent items;  ///< of sparse rows, the values
  io::Extent codes;  ///< of sparse rows, the offsets and then, aligned, the indices
};

static_assert(sizeof(Summary) == 64 && sizeof(Entry) == 72);

/// Larger segments would search no faster.
constexpr size_t most_segment_bytes = size_t{1} << 30;

Summary summary_of(const io::Container& file) {
  const std::string_view directory = file.directory();
  Summary summary{};
  if (directory.size() % sizeof(Entry) == sizeof(Summary)) {
    std::memcpy(&summary, directory.data(), sizeof summary);
    if (summary.metric <= static_cast<std::uint64_t>(Metric::l2) &&
        summary.type <= static_cast<std::uint64_t>(ElementType::int32) && summary.sparse <= 1 &&
        summary.columns >= 0 &&
        summary.columns <= (summary.sparse != 0 ? max_sparse_columns : max_dimensions) &&
        summary.last_id >= no_id) {
      return summary;
    }
  }
  file.refuse("its directory makes no sense");
}

/// Dense indexes keep the first version, which every release reads.
io::FileKind kind_for(const Snapshot& like) {
  io::FileKind kind = index_kind;
  if (!like.sparse) kind.version = 1;
  return kind;
}

/// Points `view` to its offsets and indices, and returns whether they fit their sections.
bool find_pattern(MatrixView& view, const Entry& entry, const io::Container& file) {
  const std::string_view pattern = file.section(entry.codes);
  if (view.type != real_type(view.type) || std::cmp_greater_equal(view.rows, pattern.size() / 8))
    return false;
  const size_t offset_bytes = round_up(8 * (view.rows + 1), 64);
  const size_t entries = entry.items.bytes / size_of(view.type);
  if (pattern.size() != offset_bytes + (4 * entries)) return false;
  view.row_stride = 0;
  view.offsets = reinterpret_cast<const int64_t*>(pattern.data());
  view.indices = reinterpret_cast<const std::int32_t*>(pattern.data() + offset_bytes);
  file.check(view.offsets, 8);
  file.check(view.offsets + view.rows, 8);
  return view.offsets[0] == 0 && std::cmp_equal(view.offsets[view.rows], entries);
}

Piece piece_of(const Entry& entry, const Snapshot& like,
               const std::shared_ptr<const io::Container>& file) {
  const auto type = static_cast<ElementType>(entry.type);
  const std::string_view items = file->section(entry.items);
  const std::string_view ids = file->section(entry.ids);
  MatrixView view(items.data(), type, entry.rows, like.columns);
  const auto fits = [&] {
    if (like.sparse) return find_pattern(view, entry, *file);
    return like.columns > 0 && std::cmp_equal(items.size() / row_bytes(view), entry.rows);
  };
  if (entry.type > static_cast<std::uint64_t>(ElementType::int32) ||
      common_type(type, like.type) != like.type || entry.rows < 1 || !fits() ||
      (ids.empty() ? entry.first_id > INT64_MAX - (entry.rows - 1)
                   : ids.size() != bytes_of<int64_t>(entry.rows))) {
    file->refuse("a segment makes no sense");
  }
  Segment::Contents contents{
      .items = view,
      .labels = {.ids = ids.empty() ? nullptr : reinterpret_cast<const int64_t*>(ids.data()),
                 .first = entry.first_id},
      .borrowed = true,
      .file = file};
  if (!like.sparse) {
    contents.codes = file->section(entry.codes);
    contents.items.guard = file.get();
  }
  return {.segment = std::make_shared<Segment>(std::move(contents), like.metric),
          .live = entry.rows};
}

}  // namespace

IndexWriter::IndexWriter(const Snapshot& like, bool with_codes,
                         std::function<void(std::string_view)> write, Job& job)
    : like_(like),
      with_codes_(with_codes),
      container_(kind_for(like), std::move(write)),
      job_(job) {}

io::Extent IndexWriter::add_pattern(const MatrixView& rows) {
  const io::Extent offsets = container_.add(io::as_bytes(std::span(rows.offsets, rows.rows + 1)));
  const io::Extent indices = container_.add(io::as_bytes(std::span(rows.indices, rows.entries())));
  return {.offset = offsets.offset, .bytes = indices.offset + indices.bytes - offsets.offset};
}

void IndexWriter::add_segment(const Tile& tile, std::span<const int64_t> ids) {
  SortedIds sorted(ids, job_);
  const Matrix ordered = sorted.order.empty()
                             ? Matrix()
                             : copy_to(Device::cpu(), RowSet(tile.rows).pick(sorted.order), job_);
  const Hold hold(job_, Device::cpu(), bytes_of(ordered));
  const MatrixView rows = ordered.rows() > 0 ? ordered.view() : tile.rows;
  Searcher searcher(rows, {}, like_.metric, job_);
  try {
    // Postings are not stored: they would double the file, and are quickly made.
    if (with_codes_ && (like_.sparse || !searcher.encode(1, countless_queries, job_)))
      searcher.check_items(job_);
    if (like_.sparse) job_.advance(static_cast<double>(rows.rows));
  } catch (const Unscorable&) {
    check_values(tile.rows, "items", {.first = tile.first}, job_);
    throw;
  }
  const Labels labels = sorted.labels();
  const Entry entry{
      .type = static_cast<std::uint64_t>(rows.type),
      .rows = rows.rows,
      .first_id = labels.first,
      .ids = container_.add(labels.ids != nullptr ? io::as_bytes<int64_t>(sorted.ids) : ""),
      .items = container_.add(
          {static_cast<const char*>(rows.data), rows.entries() * size_of(rows.type)}),
      .codes = like_.sparse ? add_pattern(rows) : container_.add(searcher.stored_codes())};
  entries_ += io::as_bytes(std::span(&entry, 1));
  like_.last_id = std::max(like_.last_id, sorted.ids.back());
}

int64_t IndexWriter::add(const Feed& feed,
                         const std::function<std::vector<int64_t>(int64_t, int64_t)>& ids_of,
                         double share) {
  const RowSet shape = feed.shape();
  if (shape.rows == 0 || feed.row_bytes() == 0) return 0;
  const size_t least = least_streaming_bytes(shape, Device::cpu(), 1, job_);
  require_memory(Device::cpu(), least, "writing the index", job_);
  // Two tiles, a third in the order of the ids, the ids, and the codes while they are made.
  const Claim claim{
      .wanted = std::min(shape.rows, static_cast<int64_t>(most_segment_bytes / feed.row_bytes())),
      .each = (3 * feed.row_bytes()) +
              code_bytes_per_row(shape, Device::cpu(), like_.metric, job_) + 48,
      .share = 0.9,
      .reserve = least};
  int64_t rows = 0;
  const auto write = [&](const Tile& tile) {
    job_.value_units(share * tile.share / static_cast<double>(tile.rows.rows));
    add_segment(tile, ids_of(tile.first, tile.rows.rows));
    rows += tile.rows.rows;
  };
  for_each_tile(feed, 0, grant_units(Device::cpu(), claim, job_), Device::cpu(), job_, write);
  return rows;
}

void IndexWriter::finish(const Names* names) {
  const Summary summary{
      .metric = static_cast<std::uint64_t>(like_.metric),
      .type = static_cast<std::uint32_t>(like_.type),
      .sparse = like_.sparse ? 1U : 0U,
      .columns = like_.columns,
      .last_id = like_.last_id,
      .name_bytes = names != nullptr ? container_.add(names->bytes) : io::Extent{},
      .name_ends =
          names != nullptr ? container_.add(io::as_bytes<int64_t>(names->ends)) : io::Extent{}};
  container_.finish(std::string(io::as_bytes(std::span(&summary, 1))) + entries_);
}

void write_snapshot(const Snapshot& snapshot, const Names* names, bool with_codes,
                    const std::function<void(std::string_view)>& write, Job& job) {
  job.begin("writing", static_cast<double>(snapshot.size()));
  IndexWriter writer(snapshot, with_codes, write, job);
  for (const Piece& piece : snapshot.pieces) {
    const RowSet& items = piece.segment->checked_items(job);
    const Labels labels = piece.segment->labels();
    const auto live = piece.removed ? piece.live_rows() : std::vector<int64_t>();
    std::vector<int64_t> picked = live;
    const auto ids_of = [&](int64_t first, int64_t count) {
      std::vector<int64_t> ids(count);
      for (int64_t i = 0; i < count; ++i)
        ids[i] = labels.of(live.empty() ? first + i : live[first + i]);
      return ids;
    };
    writer.add(Feed(live.empty() ? items : items.pick(picked)), ids_of,
               static_cast<double>(piece.live));
  }
  writer.finish(names);
}

Snapshot read_snapshot(const std::shared_ptr<const io::Container>& file) {
  const Summary summary = summary_of(*file);
  Snapshot snapshot{.metric = static_cast<Metric>(summary.metric),
                    .type = static_cast<ElementType>(summary.type),
                    .columns = summary.columns,
                    .sparse = summary.sparse != 0,
                    .last_id = summary.last_id};
  for (size_t at = sizeof(Summary); at < file->directory().size(); at += sizeof(Entry)) {
    Entry entry{};
    std::memcpy(&entry, &file->directory()[at], sizeof entry);
    snapshot.pieces.push_back(piece_of(entry, snapshot, file));
  }
  return snapshot;
}

std::shared_ptr<const Names> read_names(const io::Container& file) {
  const Summary summary = summary_of(file);
  if (summary.name_bytes.offset == 0) return nullptr;
  const std::string_view bytes = file.section(summary.name_bytes);
  const std::string_view ends = file.section(summary.name_ends);
  file.check(bytes.data(), bytes.size());
  file.check(ends.data(), ends.size());
  const std::span numbers(reinterpret_cast<const int64_t*>(ends.data()), ends.size() / 8);
  if (!numbers.empty() &&
      (numbers[0] < 0 || !std::ranges::is_sorted(numbers) || numbers.back() > std::ssize(bytes))) {
    file.refuse("its names make no sense");
  }
  return std::make_shared<Names>(
      Names{.bytes = std::string(bytes), .ends = {numbers.begin(), numbers.end()}});
}

}  // namespace ilk::knn

namespace ilk {

int64_t write_index(const RowInput& items, const std::filesystem::path& path,
                    const IndexOptions& options, std::span<const std::filesystem::path> inputs) {
  Job job(options.resources);
  const Feed feed = knn::checked_feed(items, "items", job);
  if (options.ids) {
    const knn::SortedIds distinct(*options.ids, job);
    if (const auto rows = feed.rows()) knn::check_id_count(options.ids->size(), *rows);
  }
  const auto ids_of = [&](int64_t first, int64_t count) {
    std::vector<int64_t> ids(count);
    if (!options.ids) {
      std::iota(ids.begin(), ids.end(), first);
    } else if (first + count <= std::ssize(*options.ids)) {
      std::ranges::copy(options.ids->subspan(first, count), ids.begin());
    } else {
      throw InputError("ids: there are more rows than the " + std::to_string(options.ids->size()) +
                       " ids; give one for each row");
    }
    return ids;
  };
  io::OutputFile file(path, inputs, job);
  job.begin("indexing", feed.share_before(0) ? 1 : 0);
  knn::IndexWriter writer(
      {.metric = options.metric,
       .type = feed.type(),
       .columns = feed.columns(),
       .sparse = feed.shape().is_sparse()},
      true, [&](std::string_view bytes) { file.write(bytes); }, job);
  try {
    const int64_t rows = writer.add(feed, ids_of, 1);
    if (options.ids) knn::check_id_count(options.ids->size(), rows);
    writer.finish(items.source != nullptr && !options.ids ? items.source->names() : nullptr);
    file.commit();
    return rows;
  } catch (const knn::BadRow& bad) {
    bad.locate_in(items, "items");
    throw;
  }
}

bool is_index_file(const std::filesystem::path& path) { return io::Container::recognises(path); }

}  // namespace ilk
