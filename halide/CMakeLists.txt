# The Halide directive. It builds with ilk under ILK_HALIDE, or as a project of its own on top of
# the build folder in ilk_DIR, so that one build of ilk serves several versions of Halide.
cmake_minimum_required(VERSION 3.22)
if(TARGET ilk)
  add_library(ilk::ilk_internal ALIAS ilk_internal)
else()
  project(ilk_halide LANGUAGES CXX)
  option(ILK_TESTS "Build the tests" OFF)
  find_package(ilk QUIET)
  if(NOT TARGET ilk::ilk_internal)
    message(FATAL_ERROR "Set ilk_DIR to the folder in which ilk was built, or configure ilk itself "
                        "with -DILK_HALIDE=ON.")
  endif()
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release)
  endif()
  set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
  include(GNUInstallDirs)
  enable_testing()
endif()

enable_language(C)  # Debian's Halide looks for LLVM, which compiles C to find its own libraries
find_package(Halide QUIET COMPONENTS Halide)
if(NOT Halide_FOUND OR Halide_VERSION VERSION_LESS 14)
  message(FATAL_ERROR "ilk cannot find Halide 14 or later. On Debian 12, run\n"
                      "  sudo apt-get install libhalide14-0-dev\n"
                      "or in a virtual environment, and then with its cmake,\n"
                      "  pip install halide cmake\n")
endif()

# ilk::halide_pack is for programs that call compiled pipelines, and ilk::halide for those that
# define them.
add_library(ilk_halide_pack STATIC src/pack.cpp src/panels.cpp)
target_include_directories(ilk_halide_pack PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_LIST_DIR}/include>
                                                  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(ilk_halide_pack PUBLIC ilk::ilk Halide::Runtime)
add_library(ilk_halide STATIC src/directive.cpp src/runs.cpp src/sums.cpp)
target_link_libraries(ilk_halide PUBLIC ilk_halide_pack Halide::Halide)
# Code that only describes a pipeline takes no time to run, and much to optimise.
target_compile_options(ilk_halide PRIVATE -O0)
foreach(name halide_pack halide)
  add_library(ilk::${name} ALIAS ilk_${name})
  set_target_properties(ilk_${name} PROPERTIES EXPORT_NAME ${name} POSITION_INDEPENDENT_CODE ON)
  target_link_libraries(ilk_${name} PRIVATE $<BUILD_INTERFACE:ilk::ilk_internal>)
endforeach()

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/ilk_halide)
install(TARGETS ilk_halide_pack ilk_halide EXPORT ilk_halide)
install(DIRECTORY include/ilk TYPE INCLUDE)
install(EXPORT ilk_halide NAMESPACE ilk:: FILE ilk_halideTargets.cmake DESTINATION ${package_dir})
configure_file(ilk_halideConfig.cmake.in ilk_halideConfig.cmake @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/ilk_halideConfig.cmake DESTINATION ${package_dir})

if(ILK_TESTS)
  add_subdirectory(tests)
  add_subdirectory(bench EXCLUDE_FROM_ALL)
endif()
