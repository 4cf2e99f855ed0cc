// Text tables as people save them.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

#include "io/scratch.hpp"

namespace ilk {
namespace {

const Rows clean{{1.5, -2, 3}, {4, 0.25, 6}};

class Csv : public Scratch {
 protected:
  void expect_clean(std::initializer_list<const char*> texts, std::optional<bool> header = {}) {
    for (const char* text : texts) {
      EXPECT_EQ(refusal("a.csv", text, {.header = header}), "read " + testing::PrintToString(clean))
          << text;
    }
  }

  void expect_refusal(const std::string& text, const std::string& start) {
    EXPECT_THAT(refusal("a.csv", text), testing::StartsWith("a.csv:" + start))
        << text.substr(0, 80);
  }
};

TEST_F(Csv, AnySeparatorGivesTheSameRows) {
  expect_clean({"1.5,-2,3\n4,0.25,6\n", "1.5\t-2\t3\n4\t0.25\t6\n", "1.5;-2;3\n4;0.25;6\n",
                "1.5|-2|3\n4|0.25|6\n", "  1.5   -2 3\n4.0 0.25   6  \n",
                "1.5,\t-2,\t3\n4,\t0.25,\t6"});
}

TEST_F(Csv, DecimalCommasAreRead) {
  expect_clean({"1,5;-2;3\n4;0,25;6\n", "x;y;z\n1,500;-2;3\n4;0,250;6\n",
                "1,5\t-2\t3\n4\t0,25\t6\n", "\"1,5\",-2,3\n4,\"0,25\",6\n",
                "1,5 -2,0 3,0\n4,0 0,25 6,0\n"});
}

TEST_F(Csv, CommasThatMayGroupThousandsAreRefused) {
  expect_refusal("1,234\t5\n6\t7\n", "1: the comma in '1,234' may mark decimals or thousands");
  expect_refusal("1.5;2\n3;1,234\n", "2: '1,234' has a comma, but line 1 has a decimal point");
  expect_refusal("1;2\n3;1.234,5\n", "2: '1.234,5' is not a number: use no thousands separators");
  expect_refusal("x\n1,5\n2,25\n", "2: found 2 values under");
}

TEST_F(Csv, LineEndingsAndBlankRowsDoNotMatter) {
  expect_clean({"1.5,-2,3\r\n4,0.25,6\r\n", "1.5,-2,3\r4,0.25,6\r", "1.5,-2,3\n4,0.25,6",
                "\ufeff1.5,-2,3\n4,0.25,6\n", "\n,,\n1.5,-2,3\n \n\"\",\"\"\n4,0.25,6\n,,\n"});
  expect_refusal("1,2\r\n\r\n3,x\r\n", "3: 'x' is not a number");
}

TEST_F(Csv, QuotesSignsAndPaddingDoNotMatter) {
  expect_clean({"\"1.5\",\"-2\",\"3\"\n\"4\",\"0.25\",\"6\"\n", "+1.5,-2.,+3e0\n4,.25,0.6E+1\n",
                " 1.5 , -2 , 3 \n4 , \"0.25\" , 6\n", "1.5,-2,3,\n4,0.25,6,,\n",
                ",1.5,-2,3\n,4,0.25,6\n", "1.5,\u22122,3\u00a0\n4,0.25,6\n"});
}

TEST_F(Csv, TitlesCommentsAndHeadersArePassedOver) {
  expect_clean(
      {"x1,x2,x3\n1.5,-2,3\n4,0.25,6\n", "\"a, b\",\"c \"\"d\"\"\",e\n1.5,-2,3\n4,0.25,6\n",
       "My vectors\nYear,2024\n\nx,y,z\n1.5,-2,3\n4,0.25,6\n", "My vectors,,\n1.5,-2,3\n4,0.25,6\n",
       "# 2 rows\n# x,y,z\n1.5,-2,3\n# more\n4,0.25,6\n", "sep=;\nx;y;z\n1,5;-2;3\n4;0,25;6\n"});
}

TEST_F(Csv, ColumnsOfLabelsAreSkipped) {
  expect_clean({",0,1,2\n0,1.5,-2,3\n1,4,0.25,6\n",                             // pandas
                "\"\",\"V1\",\"V2\",\"V3\"\n\"1\",1.5,-2,3\n\"2\",4,0.25,6\n",  // write.csv
                "\"V1\" \"V2\" \"V3\"\n\"1\" 1.5 -2 3\n\"2\" 4 0.25 6\n",       // write.table
                "ID,x,y,z\n17,1.5,-2,3\n99,4,0.25,6\n", "x,y,z,item_id\n1.5,-2,3,a\n4,0.25,6,b\n",
                "x,y,z,note\n1.5,-2,3,fine\n4,0.25,6,\"a, b\"\n",
                "id,x,y,z\nno,m,m,m\n7,1.5,-2,3\n8,4,0.25,6\n",
                "id,0,1,2\n7,1.5,-2,3\n8,4,0.25,6\n", "# id,x,y,z\n7,1.5,-2,3\n8,4,0.25,6\n",
                "#,x,y,z\n1,1.5,-2,3\n2,4,0.25,6\n", "name;x;y;z\nJ. Doe;1,5;-2;3\nb;4;0,25;6\n"});
}

TEST_F(Csv, AColumnOfIdsNamesTheRows) {
  const Words expected{"a", "b"};
  for (const char* text :
       {"a,1.5,-2,3\nb,4,0.25,6\n", ",note,x,y,z,id\n0,so,1.5,-2,3,a\n1,so,4,0.25,6,b\n",
        ",x,y,z,title\n0,1.5,-2,3,a\n1,4,0.25,6,b\n",
        "word;x;y;z\n\"a\";1,5;-2;3\n b ;4;0,25;6\n"}) {
    expect_clean({text});
    EXPECT_EQ(names("a.csv", text), expected) << text;
  }
  EXPECT_EQ(names("a.csv", "1.5,-2,3\n"), Words{});
}

TEST_F(Csv, NamesKeepTheirQuotesAndLineBreaks) {
  EXPECT_EQ(
      names("a.csv", "id,x\n\"a \"\"b\"\", c\",1\n\"two\r\n\r\nlines\",2\n5\" nail,3\n\"open,4\n"),
      (Words{"a \"b\", c", "two\n\nlines", "5\" nail", "\"open"}));
  expect_refusal("id,x\n\"a\nb\",1\nc,x\n", "4: 'x' is not a number");
  expect_refusal("x,id\n1,a\n2,\"b\n3,c\n", "3: a quote opens on this line and is not closed");
}

TEST_F(Csv, TheCallerMayChooseTheIdColumn) {
  const char* text = "x,Sku,y,z\n1.5,0.5,-2,3\n4,007,0.25,6\n";
  for (const char* column : {"Sku", "sku", "1"}) {
    EXPECT_EQ(read("a.csv", text, {.id_column = column}), clean);
    EXPECT_EQ(names("a.csv", text, {.id_column = column}), (Words{"0.5", "007"}));
  }
  EXPECT_EQ(names("a.csv", "0,0.5\n1,0.25\n2,4\n", {.header = false, .id_column = "0"}),
            (Words{"0", "1", "2"}));
  EXPECT_THAT(refusal("a.csv", text, {.id_column = "key"}), HasSubstr("no column 'key' among 'x'"));
  EXPECT_THAT(refusal("a.csv", text, {.id_column = "4"}), HasSubstr("the columns are 0 to 3"));
}

TEST_F(Csv, AVectorMayLieInOneCell) {
  for (const char* text :
       {"id,embedding\na,\"[1.5, -2, 3]\"\nb,\"[4, 0.25, 6]\"\n",
        ",price,vector,text\n0,9.99,\"[ 1.5 -2.\n  3. ]\",a\n1,5,[4.   0.25 6.  ],b\n",
        "a\t{1.5,-2,3}\nb\t{4,0.25,6}\n", "a,[1.5, -2, 3]\nb,[4, 0.25, 6]\n",
        "a\t1.5,-2,3\nb\t4,0.25,6\n", "key,v\na,1.5 -2 3\nb,4 0.25 6\n",
        "a,\"1.5,-2,3\"\nb,\"4,0.25,6\"\n", "v;id\n\"[1,5; -2; 3]\";a\n\"[4; 0,25; 6]\";b\n",
        "a,\"[np.float32(1.5), np.float32(-2.0), np.float32(3.0)]\"\nb,\"[[4, 0.25, 6]]\"\n"}) {
    expect_clean({text});
    EXPECT_EQ(names("a.csv", text), (Words{"a", "b"})) << text;
  }
  expect_clean({"[1.5, -2, 3]\n[4, 0.25, 6]\n", "v\n\"(1.5,-2,3)\"\n\"(4,0.25,6)\"\n"});
  EXPECT_EQ(read("a.csv", "name,x\n\"1, 2, 3\",5\n\"a, b\",6\n"), (Rows{{5}, {6}}));
  EXPECT_EQ(names("a.csv", "17,\"[1,2]\"\n"), Words{"17"});
}

TEST_F(Csv, ABadVectorNamesItsLine) {
  expect_refusal("id,v\na,\"[1,2]\"\nb,\"[3]\"\n", "3: expected 2 numbers, found 1");
  expect_refusal("id,v\na,\"[1,2]\"\nb,\"[3,4,5]\"\n", "3: expected 2 numbers, found 3");
  expect_refusal("id,v\na,\nb,\"[3,4]\"\n", "2: expected 2 numbers, found 0");
  expect_refusal("a,\nb,\"[3,4]\"\n", "1: expected 2 numbers, found 0");
  expect_refusal("id,v\na,[1 2 ... 8 9]\n", "2: NumPy shortened this vector");
  expect_refusal("id,v\na,[1 2]\nb,[3 4\n", "3: '[3' is not a number");
  expect_refusal("[1 2],[3 4]\n", "1: the columns 0 and 1 (from 0) both hold vectors");
  expect_refusal("x,y\n\"1,234.5\",2\n\"2,000.25\",3\n", "2: '1,234.5' is not a number");
}

TEST_F(Csv, AnIndexIsSkippedWhateverItsCornerCell) {
  for (const std::string header : {"item,0,1", "0,1", "x,y"}) {
    EXPECT_EQ(read("a.csv", header + "\n0,5,6\n1,7,8\n2,9,0.5\n"),
              (Rows{{5, 6}, {7, 8}, {9, 0.5}}));
  }
}

TEST_F(Csv, DoubtfulColumnsAreReported) {
  expect_refusal("0,0.5\n1,0.25\n2,4\n", "1: the first column counts up from 0");
  EXPECT_EQ(read("a.csv", "0,0.5\n1,0.25\n2,4\n", {.header = false}),
            (Rows{{0, 0.5}, {1, 0.25}, {2, 4}}));
  expect_refusal("x,y,label\n0.5,1,7\n", "1: the column 'label' may not belong");
  expect_refusal("id,x\n0.5,1\n", "2: '0.5' looks like data");
  expect_refusal("x,flag\n1,True\n2,False\n", "2: 'True' is not a number");
  expect_refusal("name,2020,2021\ncat,1,2\ndog,3,4\n", "1: 'name' is not a number");
  expect_refusal("the,1,2\n2008,3,4\n", "1: 'the' is not a number");
  expect_refusal("x,y\n1,2,3\n", "2: found 3 values under the 2 names on line 1");
}

TEST_F(Csv, DoubtfulRowsAreReported) {
  expect_refusal("id,x\n7,0.5\n8,1\nTotal,1.5\n", "4: the last row, 'Total', may sum up");
  expect_refusal("word,x\n##ing,0.5\nthe,1\n", "2: '##ing' may start a comment or name a row");
  EXPECT_EQ(read("a.csv", "word,x\ntotal,2\n\"##ing\",0.5\n"), (Rows{{2}, {0.5}}));
}

TEST_F(Csv, ColumnNumbersNeedTheCallersWord) {
  const char* text = "0,1,2\n1.5,-2,3\n4,0.25,6\n";
  expect_refusal(text, "1: '0,1,2' may be data, or column numbers");
  expect_clean({text}, true);
  EXPECT_EQ(read("a.csv", text, {.header = false}), (Rows{{0, 1, 2}, clean[0], clean[1]}));
}

TEST_F(Csv, AHeaderThatWasAskedForTakesNoDataRow) {
  expect_clean({"2020,2021,2022\n1.5,-2,3\n4,0.25,6\n", "# x y z\n1.5 -2 3\n4 0.25 6\n",
                "Title\nname,2020,2021,2022\na,1.5,-2,3\nb,4,0.25,6\n",
                "Title\n0,1,2\n1.5,-2,3\n4,0.25,6\n", "Title\nx,y,z\n1.5,-2,3\n4,0.25,6\n"},
               true);
  EXPECT_THAT(refusal("a.csv", "x,y\n1,2\n", {.header = false}), HasSubstr(":1: 'x' is not"));
}

TEST_F(Csv, AMistypedFirstRowIsNeverAHeader) {
  expect_refusal("1.5,abc,3\n4,5,6\n", "1: 'abc' is not a number");
  expect_refusal("O.5\n2\n", "1: 'O.5' is not a number");
  expect_refusal("1.5f,2.5f\n3,4\n", "1: '1.5f' is not a number");
  expect_refusal("NA,NA\n3,4\n", "1: 'NA' is not a number");
  expect_refusal("#N/A,2\n3,4\n", "1: '#N/A' is not a number");
  expect_refusal("1;2\n3.5,4\n", "2: '3.5,4' is not a number");
  expect_refusal("1,2\nx,y\n3,4\n", "2: 'x' is not a number");
}

TEST_F(Csv, RaggedRowsAndEmptyCellsNameTheLine) {
  expect_refusal("1,5,3\n\n4,5\n", "3: expected 3 numbers, found 2");
  expect_refusal("1,5,3\n4,5,6,7\n", "2: expected 3 numbers, found 4");
  expect_refusal("1\t5\t3\n4\t\t6\n", "2: a cell is empty");
  expect_refusal("x\n1\n\"\"\n", "3: the row's only value is missing");
}

TEST_F(Csv, ValuesThatAreNotFiniteNameTheLine) {
  expect_refusal("nan,1\n", "1: 'nan' is not a finite number");
  expect_refusal("1,2\n-Inf,1\n", "2: '-Inf' is not a finite number");
  expect_refusal("1,2\n3.5e38,1\n", "2: '3.5e38' is beyond the range of float32");
  expect_refusal("1,2\n0.1e+999,1\n", "2: '0.1e+999' is beyond");
}

TEST_F(Csv, ValuesRoundToTheNearestFloat) {
  using Limits = std::numeric_limits<float>;
  EXPECT_EQ(read("a.csv", "0.1,1e-45,1e-46,-100e-999,3.4028235e38,16777217\n"),
            (Rows{{0.1F, Limits::denorm_min(), 0, 0, Limits::max(), 16777216}}));
}

TEST_F(Csv, EveryWayOfWritingANumberRoundsAsTheStandardLibraryDoes) {
  std::mt19937_64 random(1);
  std::string text;
  std::vector<float> floats;
  std::vector<double> doubles;
  for (int i = 0; i < 60'000; ++i) {
    const auto near = static_cast<float>(std::ldexp(
        std::uniform_real_distribution(-1.0, 1.0)(random), static_cast<int>(random() % 200) - 130));
    // Halfway between two floats is where rounding twice goes wrong.
    const double value = i % 2 == 0 ? near : (double{near} + std::nextafter(near, 0.0F)) / 2;
    const auto digits = random() % 21;
    const std::string cell =
        i % 3 == 0 ? fmt::format("{:.{}f}", value, digits) : fmt::format("{:.{}e}", value, digits);
    floats.push_back(std::strtof(cell.c_str(), nullptr));
    doubles.push_back(std::strtod(cell.c_str(), nullptr));
    text += cell + (i % 10 == 9 ? '\n' : ';');
  }
  for (const char mark : {'.', ','}) {
    std::ranges::replace(text, '.', mark);
    const fs::path path = write("a.csv", text);
    EXPECT_TRUE(std::ranges::equal(load(path).values(), floats));
    EXPECT_TRUE(std::ranges::equal(load(path, {.text_type = ElementType::float64}).values<double>(),
                                   doubles));
  }
}

TEST_F(Csv, NumbersNearTheMiddleOfTwoFloat64ValuesRoundCorrectly) {
  std::mt19937_64 random(1);
  std::string text;
  std::vector<double> doubles;
  for (int i = 0; i < 20'000; ++i) {
    const double near =
        std::ldexp(std::uniform_real_distribution(1.0, 2.0)(random), (i % 200) - 50);
    const long double middle = (static_cast<long double>(near) + std::nextafter(near, 0.0)) / 2;
    const std::string cell = fmt::format("{:.{}e}\n", middle, 16 + (i % 3));
    doubles.push_back(std::strtod(cell.c_str(), nullptr));
    text += cell;
  }
  const Matrix matrix = load(write("a.csv", text), {.text_type = ElementType::float64});
  EXPECT_TRUE(std::ranges::equal(matrix.values<double>(), doubles));
}

TEST_F(Csv, IntegersOfEveryLengthAreExact) {
  std::mt19937 random(1);
  for (const char* separator : {",", ", ", " ", "\t"}) {
    std::string text;
    std::vector<double> values;
    for (int i = 0; i < 5000; ++i) {
      values.push_back(static_cast<int>(random()) >> (5 + random() % 27));
      text += fmt::format("{}{}", values.back(), i % 10 == 9 ? "\n" : separator);
    }
    const Matrix matrix = load(write("a.csv", text), {.text_type = ElementType::float64});
    EXPECT_TRUE(std::ranges::equal(matrix.values<double>(), values));
  }
}

TEST_F(Csv, Float64HasItsOwnRange) {
  const LoadOptions wide{.text_type = ElementType::float64};
  EXPECT_EQ(load(write("a.csv", "1e300\n"), wide).values<double>()[0], 1e300);
  EXPECT_EQ(refusal("a.csv", "1e309\n", wide), "a.csv:1: '1e309' is beyond the range of float64");
  EXPECT_THAT(refusal("a.csv", "1\n", {.text_type = ElementType::int8}), HasSubstr("use float32"));
}

TEST_F(Csv, AFileWithoutRowsIsEmptyOnlyIfItIsATable) {
  EXPECT_EQ(load(write("a.csv", "\n")).columns(), 0);
  for (const char* text : {"x,y,z\n", "x\ty\tz\n", ",0,1,2\n"}) {
    const Matrix empty = load(write("a.csv", text));
    EXPECT_EQ(empty.rows(), 0);
    EXPECT_EQ(empty.columns(), 3);
  }
  expect_refusal("Not Found\n", "1: expected numbers, found 'Not Found'");
  expect_refusal(std::string("\xff\xfe"
                             "1\0,\0",
                             6),
                 "1: found a NUL byte");
}

TEST_F(Csv, LinesCrossBuffersAndOutlastTheSample) {
  std::string text;
  Rows expected;
  for (int row = 5; row < 40'005; ++row) {
    text += std::to_string(row) + ",0.5\r\n";
    expected.push_back({static_cast<float>(row), 0.5});
  }
  EXPECT_EQ(read("a.csv", text), expected);
  expect_refusal(text + "1\r\n", "40001: expected 2 numbers, found 1");
}

TEST_F(Csv, RowsHaveAtMostMaxDimensions) {
  std::string row;
  for (int column = 0; column < max_dimensions; ++column) row += "7,";
  EXPECT_EQ(load(write("a.csv", row)).columns(), max_dimensions);
  expect_refusal(row + "7", "1: a row must have 1 to 1048576 numbers");
  expect_refusal(std::string(33 << 20, '1'), "1: the line is longer than 32M");
}

}  // namespace
}  // namespace ilk
