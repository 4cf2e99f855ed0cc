# A project of its own that uses an installed ilk. Name the prefix in CMAKE_PREFIX_PATH.
cmake_minimum_required(VERSION 3.22)
project(nearest LANGUAGES CXX)

find_package(ilk 0.1 REQUIRED)

add_executable(nearest nearest.cpp)
target_link_libraries(nearest PRIVATE ilk::ilk)
