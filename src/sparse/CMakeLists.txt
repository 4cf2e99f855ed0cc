target_sources(ilk PRIVATE column_runs.cpp grouping.cpp matrix.cpp order.cpp panels.cpp quads.cpp
  segments.cpp stripes.cpp cpu/matrix_product.cpp cpu/slab_product.cpp cpu/slabs.cpp cpu/slices.cpp
  cpu/vector_product.cpp cpu/windows.cpp)

if(TARGET ilk_cuda)
  target_sources(ilk_cuda PRIVATE cuda/layout.cu cuda/quads.cu cuda/segments.cu cuda/stripes.cu)
endif()
