target_sources(ilk PRIVATE cells.cpp csv.cpp csv_layout.cpp decoder.cpp descriptor.cpp format.cpp
                           fvecs.cpp lines.cpp load.cpp npy.cpp output_file.cpp
                           progress_bar.cpp result_writer.cpp source.cpp)
target_link_libraries(ilk PRIVATE simdjson::simdjson ZLIB::ZLIB PkgConfig::zstd)
# xxHash is used as a header alone.
target_include_directories(ilk SYSTEM PRIVATE ${xxhash_INCLUDE_DIRS})
