target_sources(ilk PRIVATE batches.cpp checks.cpp collector.cpp device_choice.cpp layout.cpp
  search.cpp searcher.cpp selection.cpp sparse.cpp staging.cpp sweep.cpp
  index/file.cpp index/index.cpp index/segment.cpp index/snapshot.cpp index/update.cpp
  index/view.cpp
  cpu/amx.cpp cpu/codes.cpp cpu/direct.cpp cpu/direct_pass.cpp cpu/engine.cpp cpu/listed_pass.cpp
  cpu/quantise.cpp cpu/rescore.cpp cpu/row_screen.cpp cpu/screen.cpp cpu/screen_pass.cpp
  cpu/shortlist.cpp cpu/sums.cpp cpu/tree.cpp cpu/tree_pass.cpp cpu/tree_walk.cpp
  cpu/sparse/engine.cpp cpu/sparse/levels.cpp cpu/sparse/postings.cpp cpu/sparse/refiner.cpp
  cpu/sparse/scorer.cpp cpu/sparse/visitor.cpp)

if(TARGET ilk_cuda)
  target_sources(ilk_cuda PRIVATE cuda/codes.cu cuda/direct.cu cuda/engine.cu cuda/lists.cu
                                  cuda/screen_mma.cu cuda/screen_wgmma.cu
                                  cuda/sparse/engine.cu cuda/sparse/postings.cu
                                  cuda/sparse/search.cu)
endif()
