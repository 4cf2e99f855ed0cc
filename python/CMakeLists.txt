# The binding. A plain build also lays out an importable package in python/ilk of the build folder.
nanobind_add_module(_core NB_STATIC NOMINSIZE arrays.cpp batches.cpp call.cpp csr.cpp ids.cpp
                    index.cpp io.cpp module.cpp resources.cpp search.cpp sparse.cpp)
target_link_libraries(_core PRIVATE ilk)
target_compile_options(_core PRIVATE -Wall -Wextra $<$<BOOL:${ILK_WERROR}>:-Werror>)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/ilk)

file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/ilk)
file(GLOB package_files CONFIGURE_DEPENDS ilk/*.py ilk/*.pyi ilk/py.typed)
foreach(file IN LISTS package_files)
  cmake_path(GET file FILENAME name)
  file(CREATE_LINK ${file} ${CMAKE_CURRENT_BINARY_DIR}/ilk/${name} SYMBOLIC)
endforeach()
