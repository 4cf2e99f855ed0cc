// Compression, pipes, cancellation and the choice of format.
#include <sys/stat.h>
#include <zlib.h>

#include <algorithm>
#include <numeric>
#include <thread>

#include "io/scratch.hpp"

namespace ilk {
namespace {

const Rows two_by_two{{1, 2}, {3, 4}};
const std::string four = bytes_in<float>({1, 2, 3, 4});

class Source : public Scratch {
 protected:
  std::string gzip(const std::string& bytes) {
    gzFile file = gzopen((folder / "packed").c_str(), "wb1");
    gzwrite(file, bytes.data(), bytes.size());
    gzclose(file);
    return content("packed");
  }
};

TEST_F(Source, UnpacksEveryFormatWhateverTheLetterCase) {
  EXPECT_EQ(read("a.CSV.GZ", gzip("1,2\n3,4\n")), two_by_two);
  EXPECT_EQ(read("a.Npy.zst", zstd(npy("(2, 2)", four))), two_by_two);
  EXPECT_EQ(read("a.FVECS.gz", gzip(fvecs(two_by_two))), two_by_two);
  EXPECT_EQ(read("a.npy.gz", gzip(npy("(2, 2)", four, "'<f4'", true))), (Rows{{1, 3}, {2, 4}}));
}

TEST_F(Source, JoinsMembersAndFrames) {
  EXPECT_EQ(read("a.csv.gz", gzip("1,2\n3") + gzip("") + gzip(",4\n") + '\0'), two_by_two);
  EXPECT_EQ(read("a.csv.zst", zstd("1,2\n3") + zstd("") + zstd(",4\n")), two_by_two);
}

TEST_F(Source, GrowsToHoldALongStream) {
  std::vector<float> values(5'000'000);
  std::iota(values.begin(), values.end(), 0.0F);
  const Matrix matrix = load(write("a.npy.zst", zstd(npy("(50000, 100)", bytes_in(values)))));
  EXPECT_TRUE(std::ranges::equal(matrix.values(), values));
}

TEST_F(Source, EveryTruncatedStreamIsRefused) {
  for (const std::string& whole : {gzip("1,2\n3,4\n"), zstd("1,2\n3,4\n")}) {
    for (size_t size = 4; size < whole.size(); ++size) {
      EXPECT_THAT(refusal("a.csv", whole.substr(0, size)), HasSubstr("stream is truncated"));
    }
  }
}

TEST_F(Source, ABadChecksumIsRefused) {
  std::string packed = gzip(npy("(2, 2)", four));
  packed[packed.size() - 6] ^= 1;
  EXPECT_THAT(refusal("a.npy.gz", packed), HasSubstr("cannot unpack the gzip stream"));
}

TEST_F(Source, AStreamMustBackItsHeader) {
  for (const bool fortran : {false, true}) {
    EXPECT_THAT(refusal("a.npy.gz", gzip(npy("(1000000000000, 2)", four, "'<f4'", fortran))),
                HasSubstr("truncated"));
    EXPECT_THAT(refusal("a.npy.gz", gzip(npy("(2, 2)", four + "x", "'<f4'", fortran))),
                HasSubstr("more bytes follow"));
  }
}

TEST_F(Source, AFortranOrderStreamStaysUnderTheMemoryLimit) {
  const auto path =
      write("a.npy.zst", zstd(npy("(1000, 1000)", std::string(4'000'000, '\0'), "'<f4'", true)));
  EXPECT_THROW(load(path, {.resources = {.memory_limit = 1'000'000}}), MemoryError);
}

TEST_F(Source, WithoutASuffixTheContentDecides) {
  EXPECT_EQ(read("a", npy("(2, 2)", four)), two_by_two);
  EXPECT_EQ(read("a.dat", gzip("1 2\n3 4\n")), two_by_two);
  EXPECT_THAT(refusal("a", fvecs(two_by_two)), HasSubstr("would fit fvecs or ivecs"));
}

TEST_F(Source, ANamedFormatOverridesTheSuffix) {
  EXPECT_EQ(read("a.bin", fvecs(two_by_two), {.format = "FVECS"}), two_by_two);
  EXPECT_THAT(refusal("a.csv", "1", {.format = "xml"}),
              testing::StartsWith("unknown format 'xml': use npy, fvecs, "));
}

TEST_F(Source, OtherFormatsSayWhereToTurn) {
  EXPECT_THAT(refusal("a.parquet", "x"), HasSubstr("a.parquet\", queries)"));
  EXPECT_THAT(refusal("a.H5", "x"), HasSubstr("HDF5 is read by the Python package"));
  EXPECT_THAT(refusal("a.npy", "\x89HDF\r\n\x1a\n"), HasSubstr("HDF5 is read by"));
  EXPECT_THAT(refusal("a.bin", bytes_in<int>({793712314, 12})), HasSubstr("fastText model"));
  EXPECT_THAT(refusal("a.xlsx", "PK\3\4"), HasSubstr("does not read .xlsx"));
}

TEST_F(Source, AMissingFileOrAFolderIsAFileError) {
  using testing::Property;
  using testing::Throws;
  EXPECT_THAT([&] { load(folder / "none.npy"); },
              Throws<FileError>(Property(&FileError::code, ENOENT)));
  EXPECT_THAT([&] { load(folder); }, Throws<FileError>(Property(&FileError::code, EISDIR)));
}

TEST_F(Source, WaitsForTheWriterOfAFifo) {
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  const std::jthread writer([&] { write("pipe", "1,2\n3,4\n"); });
  EXPECT_EQ(rows_of(load(folder / "pipe")), two_by_two);
}

TEST_F(Source, CanBeCancelledWhileItWaits) {
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  const LoadOptions options{.resources = {.progress = [](const Progress&) { throw Cancelled(); }}};
  EXPECT_THROW(load(folder / "pipe", options), Cancelled);
}

}  // namespace
}  // namespace ilk
