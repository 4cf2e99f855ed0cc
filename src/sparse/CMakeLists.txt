target_sources(ilk PRIVATE grouping.cpp matrix.cpp panels.cpp cpu/matrix_product.cpp
  cpu/slab_product.cpp cpu/slabs.cpp cpu/slices.cpp cpu/vector_product.cpp cpu/windows.cpp)
