# The benchmark, and one compiled pipeline for each of its contenders.
add_executable(halide_bench bench.cpp matrices.cpp)
target_link_libraries(halide_bench PRIVATE ilk::halide_pack ilk::ilk_internal)
target_include_directories(halide_bench PRIVATE ${CMAKE_CURRENT_BINARY_DIR} ../tests)

set(declarations "")
set(contenders "")
# Each names the format, and then the tile's vectors and rows, and the order of the tiles.
foreach(name csr_4_4_rows hybrid_4_4_rows
             csr_4_4_strips hybrid_4_4_strips reordered_4_4_strips dense_4_4_strips
             csr_8_2_strips reordered_8_2_strips csr_4_2_strips csr_8_1_rows csr_8_2_rows)
  ilk_add_layer(halide_bench ${name})
  string(REGEX REPLACE "(.+)_(.)_(.)_(.+)" [["\1", \2, \3, "\4"]] fields ${name})
  string(APPEND declarations "extern \"C\" CompiledLayer ${name};\n")
  string(APPEND contenders "  {${fields}, ${name}},\n")
endforeach()
file(CONFIGURE OUTPUT contenders.inc
     CONTENT "${declarations}const Contender contenders[] = {\n${contenders}};\n")
