target_sources(ilk PRIVATE grouping.cpp panels.cpp)
