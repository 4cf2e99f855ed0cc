ilk_add_test(search_tests exactness_test.cpp interface_test.cpp screen_test.cpp)
