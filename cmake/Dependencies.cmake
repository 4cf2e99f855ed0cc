# Finds the libraries that ilk builds on. Where any is missing, says how to install it, and stops.
set(ilk_missing "")

macro(ilk_require package)
  find_package(${package} ${ARGN} QUIET)
  if(NOT ${package}_FOUND)
    list(APPEND ilk_missing ${package})
  endif()
endmacro()

# For libraries whose Debian package has no CMake files. Makes the target PkgConfig::<name>.
macro(ilk_require_module name module)
  if(PkgConfig_FOUND)
    pkg_check_modules(${name} QUIET IMPORTED_TARGET ${module})
  endif()
  if(NOT TARGET PkgConfig::${name})
    list(APPEND ilk_missing ${module})
  endif()
endmacro()

ilk_require(PkgConfig)
ilk_require(CLI11)
ilk_require(fmt)
ilk_require(simdjson)
ilk_require(TBB)
ilk_require(ZLIB)
ilk_require_module(hwy libhwy>=1.0.3)
ilk_require_module(xxhash libxxhash>=0.8)
# Debian 12's lighter minizip cannot read members past 2 GB, and it has no miniz.
ilk_require_module(zip libzip)
ilk_require_module(zstd libzstd)
if(ILK_TESTS)
  ilk_require(GTest CONFIG)
endif()
if(ILK_PYTHON)
  ilk_require(Python 3.10 COMPONENTS Interpreter Development.Module)
endif()

if(ilk_missing)
  set(purposes build)
  if(ILK_TESTS)
    set(purposes "build|test")
  endif()
  file(STRINGS ${CMAKE_CURRENT_LIST_DIR}/apt-packages.txt packages REGEX "^(${purposes}):")
  string(REGEX REPLACE ";?[a-z]+:" "" packages "${packages}")
  list(JOIN ilk_missing ", " ilk_missing)
  message(FATAL_ERROR "ilk cannot find ${ilk_missing}. On Debian or Ubuntu, run\n"
                      "  sudo apt-get install${packages}\n"
                      "Elsewhere, or without root, build inside a conda environment:\n"
                      "  conda env create -f ${PROJECT_SOURCE_DIR}/environment.yml\n")
endif()

if(ILK_PYTHON)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_package(nanobind CONFIG QUIET)
  if(NOT nanobind_FOUND)
    message(FATAL_ERROR "The Python binding needs nanobind. Run\n"
                        "  ${Python_EXECUTABLE} -m pip install nanobind\n")
  endif()
endif()
