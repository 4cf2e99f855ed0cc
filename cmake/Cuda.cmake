# The target ilk_cuda, into which every cuda/ folder builds. It exists only where CUDA is used.
if(ILK_CUDA STREQUAL "AUTO")
  include(CheckLanguage)
  check_language(CUDA)
  if(NOT CMAKE_CUDA_COMPILER)
    message(STATUS "No working nvcc: building ilk for the CPU alone")
    return()
  endif()
elseif(NOT ILK_CUDA)
  return()
endif()

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES OFF) # CMake before 3.26 cannot name 90a
endif()
enable_language(CUDA)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.3)
  set(problem "The CUDA plug-in needs nvcc 12.3 or later, not ${CMAKE_CUDA_COMPILER_VERSION}")
  if(NOT ILK_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "${problem}")
  endif()
  message(WARNING "${problem}: building ilk for the CPU alone")
  return()
endif()

if(CMAKE_VERSION VERSION_LESS 3.25.2) # which is the first to know this flag
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()

add_library(ilk_cuda MODULE)
set_target_properties(ilk_cuda PROPERTIES
  CUDA_STANDARD 20
  CUDA_ARCHITECTURES OFF
  CUDA_RUNTIME_LIBRARY Static
  CUDA_VISIBILITY_PRESET hidden)
target_compile_options(ilk_cuda PRIVATE --expt-relaxed-constexpr
  "SHELL:-gencode arch=compute_80,code=[sm_80,compute_80]"
  "SHELL:-gencode arch=compute_90a,code=sm_90a")
target_link_libraries(ilk_cuda PRIVATE ilk ilk_internal)
