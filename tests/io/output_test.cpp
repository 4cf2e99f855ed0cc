// Atomic output.
#include <sys/stat.h>

#include <thread>

#include "io/output_file.hpp"
#include "io/scratch.hpp"

namespace ilk::io {
namespace {

using testing::ThrowsMessage;

class Output : public Scratch {
 protected:
  void save(const fs::path& name, const std::vector<fs::path>& inputs = {}) {
    OutputFile file(folder / name, inputs, job);
    file.write("new");
    file.commit();
  }

  [[nodiscard]] auto file_count() const {
    return std::distance(fs::directory_iterator(folder), {});
  }

  Resources resources;
  Job job{resources};
};

TEST_F(Output, AppearsOnlyOnCommit) {
  OutputFile file(folder / "out", {}, job);
  file.write("new");
  EXPECT_FALSE(fs::exists(folder / "out"));
  file.commit();
  EXPECT_EQ(content("out"), "new");
  EXPECT_EQ(file_count(), 1);
}

TEST_F(Output, WithoutCommitTheOldFileStays) {
  OutputFile(write("out", "old"), {}, job).write("new");
  EXPECT_EQ(content("out"), "old");
  EXPECT_EQ(file_count(), 1);
}

TEST_F(Output, KeepsTheModeOfTheOldFile) {
  for (const auto mode : {fs::perms{0600}, fs::perms{0666}}) {
    fs::permissions(write("out", "old"), mode);
    save("out");
    EXPECT_EQ(fs::status(folder / "out").permissions(), mode);
  }
}

TEST_F(Output, ReplacesTheTargetOfALinkEvenIfItIsMissing) {
  fs::create_symlink("target", folder / "link");
  save("link");
  write("target", "old");
  save("link");
  EXPECT_TRUE(fs::is_symlink(folder / "link"));
  EXPECT_EQ(content("target"), "new");
}

TEST_F(Output, NeverReplacesAnInput) {
  const fs::path input = write("in", "old");
  fs::create_symlink(input, folder / "soft");
  fs::create_hard_link(input, folder / "hard");
  for (const char* name : {"in", "./in", "soft", "hard"}) {
    EXPECT_THAT([&] { save(name, {input}); },
                ThrowsMessage<InputError>(HasSubstr("would overwrite the input")));
  }
  EXPECT_EQ(content("in"), "old");
}

TEST_F(Output, WritesAFifoInPlace) {
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  const std::jthread writer([&] { save("pipe"); });
  EXPECT_EQ(content("pipe"), "new");
  EXPECT_TRUE(fs::is_fifo(folder / "pipe"));
}

TEST_F(Output, CanBeCancelledWhileItWaitsForAReader) {
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  resources.progress = [](const Progress&) { throw Cancelled(); };
  EXPECT_THROW(save("pipe"), Cancelled);
}

TEST_F(Output, FailuresNameTheCause) {
  EXPECT_THAT([&] { save("/dev/full"); },
              ThrowsMessage<FileError>("/dev/full: cannot write: No space left on device"));
  EXPECT_THAT([&] { save("none/out"); },
              ThrowsMessage<FileError>(HasSubstr("none/out: cannot create: No such file")));
  EXPECT_THAT([&] { save("."); }, ThrowsMessage<FileError>(HasSubstr("Is a directory")));
}

}  // namespace
}  // namespace ilk::io
