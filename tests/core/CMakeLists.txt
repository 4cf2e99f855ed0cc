ilk_add_test(core_tests core_test.cpp)
