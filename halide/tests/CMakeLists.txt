# The tests, and the generator of the layers that they and the benchmark compile ahead of time.
add_executable(layer_generator layer_generator.cpp)
target_link_libraries(layer_generator PRIVATE ilk::halide ilk::ilk_internal Halide::Generator)
target_compile_options(layer_generator PRIVATE -O0)

# Links `program` with the layer that a name such as hybrid_4_4_rows describes.
function(ilk_add_layer program name)
  if(NOT TARGET ${name})
    string(REGEX REPLACE "(.+)_(.)_(.)_(.+)"
           [[format=\1;tile_vectors=\2;tile_rows=\3;order=\4]] parameters ${name})
    # The first layer brings Halide's runtime, which the others share.
    get_property(runtime GLOBAL PROPERTY ilk_layer_runtime)
    add_halide_library(${name} FROM layer_generator GENERATOR layer PARAMS ${parameters} ${runtime})
    if(NOT runtime)
      set_property(GLOBAL PROPERTY ilk_layer_runtime USE_RUNTIME ${name}.runtime)
    endif()
  endif()
  target_link_libraries(${program} PRIVATE ${name})
endfunction()

find_package(GTest CONFIG REQUIRED)
add_custom_target(halide_tests)
function(ilk_add_halide_test name library)
  add_executable(halide_${name}_test ${name}_test.cpp)
  add_test(NAME halide_${name}_test COMMAND halide_${name}_test)
  target_link_libraries(halide_${name}_test PRIVATE ${library} ilk::ilk_internal GTest::gmock
                                                    GTest::gtest_main)
  target_compile_options(halide_${name}_test PRIVATE -O0)
  add_dependencies(halide_tests halide_${name}_test)
endfunction()

ilk_add_halide_test(algorithm ilk::halide)
ilk_add_halide_test(schedule ilk::halide)
ilk_add_halide_test(aot ilk::halide_pack)
foreach(name csr_4_4_rows hybrid_4_4_rows reordered_4_4_strips)
  ilk_add_layer(halide_aot_test ${name})
endforeach()

# For clang-tidy. aot.cpp is left out, since it needs a header that only a build generates.
add_library(halide_examples OBJECT EXCLUDE_FROM_ALL ../examples/aot_generator.cpp ../examples/jit.cpp)
target_link_libraries(halide_examples PRIVATE ilk::halide)
