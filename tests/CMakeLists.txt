# One GoogleTest program for each folder of src/.
function(ilk_add_test name)
  add_executable(${name} ${ARGN})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name} PRIVATE ilk ilk_internal fmt::fmt GTest::gmock
                                        GTest::gtest_main)
  add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endfunction()

add_subdirectory(core)
add_subdirectory(io)
add_subdirectory(search)
add_subdirectory(sparse)
