ilk_add_test(io_test binary_test.cpp csv_test.cpp file_rows_test.cpp output_test.cpp
             progress_test.cpp results_test.cpp source_test.cpp sparse_test.cpp words_test.cpp)
target_link_libraries(io_test PRIVATE ZLIB::ZLIB PkgConfig::zstd)

add_executable(io_speed EXCLUDE_FROM_ALL speed.cpp)
target_link_libraries(io_speed PRIVATE ilk ilk_internal fmt::fmt)
