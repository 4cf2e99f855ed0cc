// The formats of results.
#include <sys/stat.h>

#include <cmath>
#include <thread>

#include "io/result_writer.hpp"
#include "io/scratch.hpp"

namespace ilk::io {
namespace {

using testing::EndsWith;
using testing::ThrowsMessage;

class Results : public Scratch {
 protected:
  /// Two batches of one query each.
  std::string written(const std::string& name, const ResultLabels& labels = {},
                      const std::string& scores_name = "") {
    ResultOptions options{.path = folder / name};
    if (!scores_name.empty()) options.scores = folder / scores_name;
    ResultWriter writer(options, {}, job);
    for (int64_t query = 0; query < 2; ++query) {
      writer.write({.first_query = query,
                    .queries = 1,
                    .k = 2,
                    .scores = std::span(scores).subspan(2 * query, 2),
                    .ids = std::span(ids).subspan(2 * query, 2)},
                   labels);
    }
    writer.commit();
    return fs::is_fifo(folder / name) ? "" : content(name);
  }

  /// How a format writes an item's name.
  std::string spelling(const std::string& file, std::string_view name) {
    Names names;
    names.push_back(name);
    ids = {no_id, no_id, 0, no_id};
    scores[2] = 77;
    const std::string text = written(file, {.items = &names});
    const size_t start = text.find("77") + 3;
    return text.substr(start, text.size() - start - 1);
  }

  std::vector<double> scores{0.1 + 0.2, 2, 3, NAN};
  std::vector<int64_t> ids{1, 0, 7, no_id};
  Resources resources;
  Job job{resources};
};

TEST_F(Results, TextHasTheShortestScoresAndNoEmptyPlaces) {
  ids[0] = 5'000'000'000;
  EXPECT_EQ(written("out.CSV"),
            "query,rank,id,score\n0,0,5000000000,0.30000000000000004\n0,1,0,2\n1,0,7,3\n");
  EXPECT_THAT(written("out.txt"), EndsWith("\n0\t1\t0\t2\n1\t0\t7\t3\n"));
  EXPECT_THAT(written("out.jsonl"), EndsWith("}\n{\"query\":1,\"rank\":0,\"id\":7,\"score\":3}\n"));
}

TEST_F(Results, NamesFollowTheNumbers) {
  Names names;
  names.push_back("a");
  names.push_back("b");
  scores[0] = 1;
  EXPECT_EQ(written("out.csv", {.queries = &names, .items = &names}),
            "query,rank,id,score,query_name,name\n0,0,1,1,a,b\n0,1,0,2,a,a\n1,0,7,3,b,7\n");
  EXPECT_THAT(written("out.jsonl", {.queries = &names, .items = &names}),
              EndsWith(",\"query_name\":\"b\",\"name\":\"7\"}\n"));
}

TEST_F(Results, NamesStayText) {
  EXPECT_EQ(spelling("a.csv", "a,\"b\"\n"), "\"a,\"\"b\"\"\n\"");
  EXPECT_EQ(spelling("a.tsv", "a\tb\r\n\\ \"c\", \xe9"), "a\\tb\\r\\n\\\\ \"c\", \xe9");
  EXPECT_EQ(spelling("a.tsv", "\""), "\"\"\"\"");
  EXPECT_EQ(spelling("a.jsonl", "\"\\\n\1\u00e9\xe9\xed\xa0\x80"),
            "\"name\":\"\\\"\\\\\\n\\u0001\u00e9\\ufffd\\ufffd\\ufffd\\ufffd\"}");
}

TEST_F(Results, NoNameRunsAsAFormula) {
  for (const char* file : {"a.csv", "a.tsv"}) {
    for (const std::string name : {"=1+1", "@SUM(A1)", "-2+cmd|x!A0"}) {
      EXPECT_EQ(spelling(file, name), "'" + name);
    }
    for (const char* name : {"-5", "+1.5", "--", "=", "a=b"}) EXPECT_EQ(spelling(file, name), name);
  }
  EXPECT_EQ(spelling("a.csv", "-lrb-"), "'-lrb-");
  EXPECT_EQ(spelling("a.tsv", "-lrb-"), "-lrb-");
}

TEST_F(Results, RangesHaveAnyNumberOfLinesForAQuery) {
  const std::vector<int64_t> offsets{0, 0, 2};
  const std::vector<int64_t> own_ids{40, 50};
  ResultWriter writer({.path = folder / "out.csv", .ragged = true}, {}, job);
  writer.write({.queries = 2,
                .k = -1,
                .offsets = offsets,
                .scores = std::span(scores).subspan(1),
                .ids = ids,
                .own_ids = own_ids});
  writer.commit();
  EXPECT_EQ(content("out.csv"), "query,rank,id,score\n50,0,1,2\n50,1,0,3\n");
  EXPECT_THROW(ResultOptions({.path = "a.ivecs", .ragged = true}).check(), InputError);
  EXPECT_THROW(ResultOptions({.scores = "a.npy", .ragged = true}).check(), InputError);
}

TEST_F(Results, ArraysKeepEmptyPlaces) {
  EXPECT_EQ(written("ids.npy", {}, "scores.npy").substr(128), bytes_in(ids));
  EXPECT_EQ(rows_of(load(folder / "ids.npy")), (Rows{{1, 0}, {7, -1}}));
  EXPECT_EQ(content("scores.npy").substr(128), bytes_in(scores));
  EXPECT_EQ(written("ids.ivecs", {}, "scores.fvecs"), bytes_in<int>({2, 1, 0, 2, 7, -1}));
  EXPECT_EQ(content("scores.fvecs"), fvecs({{0.3F, 2}, {3, NAN}}));
}

TEST_F(Results, GroundTruthHasAllIdsAndThenSquaredDistances) {
  const std::string start = bytes_in<int>({2, 2, 1, 0, 7, -1});
  EXPECT_EQ(written("ip.ibin"), start + bytes_in<float>({0.3F, 2, 3, NAN}));
  EXPECT_EQ(written("l2.gt", {.metric = Metric::l2}, "scores.fbin"),
            start + bytes_in<float>({0.09F, 4, 9, NAN}));
  EXPECT_EQ(content("scores.fbin"), bytes_in<int>({2, 2}) + bytes_in<float>({0.3F, 2, 3, NAN}));
}

TEST_F(Results, APipeGetsTheSameBytesAsAFile) {
  for (const std::string suffix : {".npy", ".ivecs", ".bin"}) {
    ASSERT_EQ(mkfifo((folder / ("pipe" + suffix)).c_str(), 0600), 0);
    const std::string expected = written("file" + suffix);
    const std::jthread writer([&] { written("pipe" + suffix); });
    EXPECT_EQ(content("pipe" + suffix), expected);
  }
}

TEST_F(Results, WhatAFormatCannotHoldLeavesNeitherFile) {
  scores[2] = 1e300;
  EXPECT_THAT([&] { written("a.npy", {}, "b.fvecs"); },
              ThrowsMessage<InputError>(HasSubstr("1e+300 does not fit this format's float32")));
  ids[2] = int64_t{1} << 31;
  EXPECT_THAT([&] { written("a.ivecs", {}, "b.npy"); },
              ThrowsMessage<InputError>(HasSubstr("2147483648 does not fit this format's int32")));
  EXPECT_TRUE(fs::is_empty(folder));
}

TEST_F(Results, AFullDiskUnderTheSecondFileHoldsBackTheFirst) {
  fs::create_symlink("/dev/full", folder / "full.npy");
  EXPECT_THROW(written("a.npy", {}, "full.npy"), FileError);
  EXPECT_FALSE(fs::exists(folder / "a.npy"));
}

TEST_F(Results, BadNamesAreRefused) {
  for (const char* name : {"out.fvecs", "out.tsv.gz", "out.JSON", "out.ilk"}) {
    EXPECT_THROW(written(name), InputError);
  }
  EXPECT_THROW(written("a.npy", {}, "./a.npy"), InputError);
  EXPECT_THROW(written("a.npy", {}, "b.csv"), InputError);
  EXPECT_TRUE(fs::is_empty(folder));
}

}  // namespace
}  // namespace ilk::io
