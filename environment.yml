# The compiler, libraries and tools from conda-forge, for machines without apt or without root.
name: ilk
channels:
  - conda-forge
dependencies:
  - ccache
  - clang-format=22
  - clang-tools=22
  - cli11
  - cmake>=3.22
  - fmt
  - gmock
  - gtest
  - gxx_linux-64=13
  - libhwy>=1.0.3
  - libzip
  - ninja
  - pip
  - pkg-config
  - python=3.12
  - simdjson
  - tbb-devel
  - xxhash
  - zlib
  - zstd
