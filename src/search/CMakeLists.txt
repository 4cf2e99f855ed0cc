target_sources(ilk PRIVATE checks.cpp layout.cpp search.cpp searcher.cpp
  cpu/amx.cpp cpu/codes.cpp cpu/direct.cpp cpu/direct_pass.cpp cpu/engine.cpp cpu/quantise.cpp
  cpu/rescore.cpp cpu/screen.cpp cpu/screen_pass.cpp cpu/shortlist.cpp cpu/sums.cpp)

if(TARGET ilk_cuda)
  target_sources(ilk_cuda PRIVATE cuda/codes.cu cuda/direct.cu cuda/engine.cu cuda/lists.cu
                                  cuda/screen_mma.cu cuda/screen_wgmma.cu)
endif()
