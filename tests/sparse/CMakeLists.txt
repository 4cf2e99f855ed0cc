ilk_add_test(sparse_tests formats_test.cpp gpu_test.cpp product_test.cpp)
