// gzip and zstd, each with any number of members or frames.
#include "io/decoder.hpp"

#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

#include <algorithm>

#include "ilk/error.hpp"

namespace ilk::io {
namespace {

class GzipDecoder final : public Decoder {
 public:
  GzipDecoder() {
    constexpr int gzip_wrapper = 16;
    if (inflateInit2(&stream_, MAX_WBITS + gzip_wrapper) != Z_OK) {
      throw MemoryError("out of memory while starting to unpack gzip");
    }
  }
  ~GzipDecoder() override { inflateEnd(&stream_); }

  const char* decode(std::string_view& from, std::span<char>& to) override {
    if (complete_) {
      // Block devices and tar pad a stream with zeros, which gzip itself accepts.
      from.remove_prefix(std::min(from.find_first_not_of('\0'), from.size()));
      if (from.empty()) return nullptr;
      if (inflateReset(&stream_) != Z_OK) return "zlib cannot start the next member";
    }
    stream_.next_in = reinterpret_cast<const Bytef*>(from.data());
    stream_.avail_in = static_cast<uInt>(from.size());
    stream_.next_out = reinterpret_cast<Bytef*>(to.data());
    stream_.avail_out = static_cast<uInt>(to.size());
    const int status = inflate(&stream_, Z_NO_FLUSH);
    from.remove_prefix(from.size() - stream_.avail_in);
    to = to.last(stream_.avail_out);
    complete_ = status == Z_STREAM_END;
    if (complete_ || status == Z_OK || status == Z_BUF_ERROR) return nullptr;
    return stream_.msg != nullptr ? stream_.msg : zError(status);
  }

  [[nodiscard]] bool complete() const override { return complete_; }
  [[nodiscard]] std::string_view name() const override { return "gzip"; }

 private:
  z_stream stream_{};
  bool complete_ = false;
};

class ZstdDecoder final : public Decoder {
 public:
  ZstdDecoder() {
    if (!context_) throw MemoryError("out of memory while starting to unpack zstd");
  }

  const char* decode(std::string_view& from, std::span<char>& to) override {
    if (complete_ && from.empty()) return nullptr;
    ZSTD_inBuffer input{.src = from.data(), .size = from.size(), .pos = 0};
    ZSTD_outBuffer output{.dst = to.data(), .size = to.size(), .pos = 0};
    const size_t status = ZSTD_decompressStream(context_.get(), &output, &input);
    from.remove_prefix(input.pos);
    to = to.subspan(output.pos);
    complete_ = status == 0;
    return ZSTD_isError(status) != 0 ? ZSTD_getErrorName(status) : nullptr;
  }

  [[nodiscard]] bool complete() const override { return complete_; }
  [[nodiscard]] std::string_view name() const override { return "zstd"; }

 private:
  std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context_{ZSTD_createDCtx(), ZSTD_freeDCtx};
  bool complete_ = false;
};

}  // namespace

std::unique_ptr<Decoder> decoder_for(std::string_view magic) {
  if (magic.starts_with("\x1f\x8b\x08")) return std::make_unique<GzipDecoder>();
  // pzstd starts with a skippable frame.
  if (magic.starts_with("\x28\xb5\x2f\xfd") || magic.starts_with("\x50\x2a\x4d\x18")) {
    return std::make_unique<ZstdDecoder>();
  }
  return nullptr;
}

}  // namespace ilk::io
