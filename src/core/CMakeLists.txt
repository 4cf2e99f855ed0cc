target_sources(ilk PRIVATE budget.cpp buffer.cpp crew.cpp csr.cpp elements.cpp job.cpp lock.cpp machine.cpp
  matrix.cpp pages.cpp plugin.cpp resources.cpp scratch.cpp simd.cpp tiles.cpp top_k.cpp transfer.cpp)

# The library and the plug-in exchange C++ objects, so they must be built from the same headers.
file(GLOB shared_headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/ilk/*.hpp
     ${PROJECT_SOURCE_DIR}/src/core/*.hpp ${PROJECT_SOURCE_DIR}/src/search/*.hpp
     ${PROJECT_SOURCE_DIR}/src/sparse/*.hpp)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${shared_headers})
set(ILK_BUILD_ID ${PROJECT_VERSION})
foreach(header IN LISTS shared_headers)
  file(SHA1 ${header} digest)
  string(SHA1 ILK_BUILD_ID "${ILK_BUILD_ID}${digest}")
endforeach()
configure_file(build_id.hpp.in ${PROJECT_BINARY_DIR}/generated/core/build_id.hpp @ONLY)

if(TARGET ilk_cuda)
  target_sources(ilk_cuda PRIVATE cuda/entry.cu cuda/runtime.cu cuda/transfer.cu)
endif()
