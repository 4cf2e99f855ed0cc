// word2vec, fastText and GloVe files.
#include <algorithm>

#include "io/scratch.hpp"

namespace ilk {
namespace {

using WordVectors = Scratch;

const Rows vectors{{0.5, -2}, {3, 0.25}, {5, 6.5}};
const std::string text = "the 0.5 -2\nof 3 0.25\ncaf\xe9 5 6.5\n";
const Words words{"the", "of", "caf\xe9"};

std::string binary(const char* ending) {
  std::string bytes = "3 2\n";
  for (size_t row = 0; row < 3; ++row) bytes += words[row] + ' ' + bytes_in(vectors[row]) + ending;
  return bytes;
}

TEST_F(WordVectors, TheContentTellsTheKindsApart) {
  for (const char* name : {"a.txt", "a.vec", "a.bin", "a"}) {
    for (const std::string& file :
         {text, "3 2\n" + text, binary(""), binary("\n"), zstd(binary("\n")),
          std::string("\ufeff3 2 \r\nthe 0.5 -2 \r\nof  3\t0.25 \r\n\r\ncaf\xe9 +5 6.5")}) {
      EXPECT_EQ(refusal(name, file), "read " + testing::PrintToString(vectors)) << name << file;
      EXPECT_EQ(names(name, file), words);
    }
  }
}

TEST_F(WordVectors, TablesAreNotTakenForThem) {
  EXPECT_EQ(read("a.txt", "3 2\n4 5\n"), (Rows{{3, 2}, {4, 5}}));
  EXPECT_EQ(read("a.txt", "3  2\n  4  5\n6  7\n"), (Rows{{3, 2}, {4, 5}, {6, 7}}));
  EXPECT_EQ(read("a.txt", "1 2\nx y z\n3 4 5\n"), (Rows{{3, 4, 5}}));
  EXPECT_EQ(read("a.txt", "word x y\na 3 2\n"), (Rows{{3, 2}}));
  EXPECT_EQ(read("a.txt", "id 0 1\na 3 2\nb 4 5\n"), (Rows{{3, 2}, {4, 5}}));
  EXPECT_EQ(read("a.txt", "a, 3, 2\nb, 4, 5\n"), (Rows{{3, 2}, {4, 5}}));
  EXPECT_EQ(read("a.txt", "id\t0\t1\na\t3\t2\nb\t4\t5\n"), (Rows{{3, 2}, {4, 5}}));
}

TEST_F(WordVectors, AColumnWithGapsIsNoVocabulary) {
  EXPECT_THROW(read("a.txt", "1.5 1 2\nNA 3 4\nNA 5 6\nNA 7 8\n"), InputError);
}

TEST_F(WordVectors, WordsMayHoldAnything) {
  const Words odd{"the",     ",",    "#",   "\"",   ". . .", "at a@b.c", "route 66",
                  "web 2.0", "2008", "nan", "\x85", "and",   "to",       "in",
                  "is",      "for",  "on",  "was",  "it",    "as",       "by"};
  std::string file;
  for (const std::string& word : odd) file += word + " 0.12345 -1.5\n";
  EXPECT_EQ(names("a.txt", file), odd);
  EXPECT_EQ(read("a.txt", file), Rows(odd.size(), {0.12345F, -1.5}));
  EXPECT_EQ(names("a.txt", "2 2\n7 1 2\n8 3 4\n"), (Words{"7", "8"}));
  EXPECT_EQ(names("a.txt", "7 1 2\n8 3 4\n", {.format = "glove"}), (Words{"7", "8"}));
}

TEST_F(WordVectors, RaggedRowsNameTheirLine) {
  EXPECT_EQ(refusal("a.txt", text + "x 1\n"),
            "a.txt:4: expected 2 numbers after the word, found 1");
  EXPECT_EQ(refusal("a.txt", text + "x 0.1 0.2 0.3\n"),
            "a.txt:4: expected 2 numbers after the word, found 3");
  EXPECT_THAT(refusal("a.txt", text + "x 1 y\n"), HasSubstr(":4: expected a word and 2 numbers"));
  EXPECT_EQ(refusal("a.txt", text + "x 1 inf\n"), "a.txt:4: 'inf' is not a finite number");
  EXPECT_THAT(refusal("a.vec", "3 3\n" + text), HasSubstr(":2: expected 3 numbers"));
}

TEST_F(WordVectors, TheHeaderMustCountTheWords) {
  EXPECT_THAT(refusal("a.txt", "4 2\n" + text), HasSubstr("promises 4 words, found 3"));
  EXPECT_THAT(refusal("a.txt", "2 2\n" + text), HasSubstr("more follows the 2 words"));
  EXPECT_THAT(refusal("a.txt", text, {.format = "word2vec"}), HasSubstr("the format is glove"));
  const std::string whole = binary("");
  for (size_t size = 4; size < whole.size(); ++size) {
    EXPECT_THAT(refusal("a.bin", whole.substr(0, size)), HasSubstr("truncated")) << size;
  }
}

TEST_F(WordVectors, RealFilesAreRead) {
  const char* data = std::getenv("ILK_TEST_DATA");
  const fs::path real = fs::path(data != nullptr ? data : "../shared/data") / "dense/words";
  if (!fs::exists(real)) GTEST_SKIP() << "no real data in " << real << ": set ILK_TEST_DATA";
  for (const auto& [name, rows, columns, word, value] :
       {std::tuple{"euclidean_vectors.bin", 2747, 10, "the", 0.42145327F},
        {"pang_lee_polarity_fasttext.vec.gz", 1694, 100, ".", -0.0073677F},
        {"test_glove.txt", 76, 50, "the", 0.418F},
        {"word2vec1000.txt.gz", 1000, 300, "in", 0.052956F}}) {
    const auto source = open_rows(std::vector{real / name});
    const Matrix matrix = load(*source);
    EXPECT_EQ(matrix.rows(), rows);
    EXPECT_EQ(matrix.columns(), columns);
    EXPECT_EQ(matrix.values()[0], value);
    EXPECT_EQ(source->names()->size(), rows);
    EXPECT_EQ((*source->names())[0], word);
  }
}

}  // namespace
}  // namespace ilk
