target_sources(ilk PRIVATE
  array.cpp bin.cpp cells.cpp container.cpp csv.cpp csv_layout.cpp csv_names.cpp csv_vectors.cpp
  decoder.cpp descriptor.cpp detect.cpp fields.cpp file_rows.cpp format.cpp id_list.cpp libsvm.cpp
  lines.cpp load.cpp market.cpp market_header.cpp npy.cpp npz.cpp output_file.cpp paths.cpp
  progress_bar.cpp quoting.cpp records.cpp result_array.cpp result_text.cpp result_writer.cpp
  safetensors.cpp source.cpp sparse_rows.cpp spill.cpp temporary.cpp vecs.cpp words.cpp zip.cpp)
target_link_libraries(ilk PRIVATE simdjson::simdjson ZLIB::ZLIB PkgConfig::zip PkgConfig::zstd)
# xxHash is used as a header alone.
target_include_directories(ilk SYSTEM PRIVATE ${xxhash_INCLUDE_DIRS})
