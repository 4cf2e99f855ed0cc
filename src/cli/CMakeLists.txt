add_executable(ilk_cli command.cpp console.cpp filters.cpp index.cpp info.cpp input.cpp main.cpp
                       search.cpp)
set_target_properties(ilk_cli PROPERTIES OUTPUT_NAME ilk)
target_link_libraries(ilk_cli PRIVATE ilk ilk_internal fmt::fmt CLI11::CLI11)
# Parsing a dozen words needs no speed, and CLI11 takes much longer to compile with it.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)
