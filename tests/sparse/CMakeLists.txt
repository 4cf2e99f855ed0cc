ilk_add_test(sparse_tests product_test.cpp)
