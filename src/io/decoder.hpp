// Streaming decompression.
#pragma once

#include <memory>
#include <span>
#include <string_view>

namespace ilk::io {

class Decoder {
 public:
  Decoder() = default;
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  virtual ~Decoder() = default;

  /// Unpacks some of `from` into `to`, and drops what it used from the front of both.
  /// Returns what is wrong with the stream, or null.
  virtual const char* decode(std::string_view& from, std::span<char>& to) = 0;
  /// Whether the stream may end here.
  [[nodiscard]] virtual bool complete() const = 0;
  [[nodiscard]] virtual std::string_view name() const = 0;
};

/// The decoder for a stream that starts with these four bytes, or null if it is not compressed.
std::unique_ptr<Decoder> decoder_for(std::string_view magic);

}  // namespace ilk::io
