# ilk_internal: the private headers and the flags that all of the project's code builds with.
add_library(ilk_internal INTERFACE)
target_include_directories(ilk_internal INTERFACE ${PROJECT_SOURCE_DIR}/src
                                                  ${PROJECT_BINARY_DIR}/generated)

# Answers are defined bit for bit, so the compiler may not fuse a product into a sum.
set(ilk_cxx_flags -ffp-contract=off -fno-math-errno -fno-trapping-math -fno-semantic-interposition
                  -Wall -Wextra -Wpedantic -Wshadow $<$<BOOL:${ILK_WERROR}>:-Werror>)
set(ilk_cuda_flags --fmad=false -Xcompiler=-ffp-contract=off,-Wall,-Wextra
                   $<$<BOOL:${ILK_WERROR}>:-Werror=all-warnings>)
target_compile_options(ilk_internal INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:${ilk_cxx_flags}>"
                                              "$<$<COMPILE_LANGUAGE:CUDA>:${ilk_cuda_flags}>")

# ilk_simd: Highway, with the VNNI target that 1.0.3 leaves out unless asked. Kernels keep vectors
# in arrays, which the sizeless vectors of SVE and RVV do not allow.
add_library(ilk_simd INTERFACE)
target_link_libraries(ilk_simd INTERFACE PkgConfig::hwy)
target_compile_definitions(ilk_simd INTERFACE HWY_WANT_AVX3_DL
  "HWY_DISABLED_TARGETS=(HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_RVV)")
