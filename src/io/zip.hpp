// The members of a zip archive, each as a source of bytes.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "io/source.hpp"
#include "io/temporary.hpp"

struct zip;

namespace ilk::io {

class Zip {
 public:
  /// Takes all that is left of `source`.
  explicit Zip(Source& source);

  /// The names of the first `count` members.
  [[nodiscard]] std::vector<std::string> names(int64_t count) const;
  [[nodiscard]] bool has(const std::string& name) const;
  /// Reaching the member's end checks its CRC. The archive must outlive it.
  [[nodiscard]] Source open(const std::string& name) const;

 private:
  Source& source_;
  Store copy_;  ///< of a stream, since the directory comes last
  std::unique_ptr<::zip, void (*)(::zip*)> archive_;
};

}  // namespace ilk::io
