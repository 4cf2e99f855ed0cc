# A project of its own that uses an installed ilk. Name the prefix in CMAKE_PREFIX_PATH.
cmake_minimum_required(VERSION 3.22)
project(ilk_halide_examples LANGUAGES C CXX)

find_package(ilk_halide REQUIRED)

add_executable(jit jit.cpp)
target_link_libraries(jit PRIVATE ilk::halide)

add_executable(aot_generator aot_generator.cpp)
target_link_libraries(aot_generator PRIVATE ilk::halide Halide::Generator)
add_halide_library(spread FROM aot_generator)
add_executable(aot aot.cpp)
target_link_libraries(aot PRIVATE ilk::halide_pack spread)
