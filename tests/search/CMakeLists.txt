ilk_add_test(search_tests exactness_test.cpp filter_test.cpp index_file_test.cpp index_test.cpp
             interface_test.cpp scratch_test.cpp screen_test.cpp sparse_device_test.cpp
             sparse_test.cpp stream_test.cpp types_test.cpp)
target_link_libraries(search_tests PRIVATE PkgConfig::zstd)
