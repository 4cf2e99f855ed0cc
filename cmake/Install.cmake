# Install rules: a prefix with a CMake package, or under scikit-build-core the contents of a wheel.

# Installs `target` in `directory`, from where it finds libilk by a relative path.
function(ilk_install_client target directory)
  if(NOT TARGET ${target})
    return()
  endif()
  cmake_path(ABSOLUTE_PATH directory BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX} OUTPUT_VARIABLE from)
  cmake_path(ABSOLUTE_PATH ilk_library_dir BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX} OUTPUT_VARIABLE to)
  cmake_path(RELATIVE_PATH to BASE_DIRECTORY ${from})
  set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH $ORIGIN/${to})
  install(TARGETS ${target} DESTINATION ${directory})
endfunction()

if(SKBUILD)
  set(ilk_library_dir ilk/lib)
  install(TARGETS ilk DESTINATION ${ilk_library_dir})
  ilk_install_client(_core ilk)
  ilk_install_client(ilk_cli ilk/bin)
  install(PROGRAMS cmake/launcher.py DESTINATION ${SKBUILD_SCRIPTS_DIR} RENAME ilk)
else()
  set(ilk_library_dir ${CMAKE_INSTALL_LIBDIR})
  install(TARGETS ilk EXPORT ilk DESTINATION ${ilk_library_dir})
  ilk_install_client(ilk_cli ${CMAKE_INSTALL_BINDIR})
  install(DIRECTORY include/ilk TYPE INCLUDE)

  # The public headers use no other library, so the exported target is the whole package.
  include(CMakePackageConfigHelpers)
  set(package_dir ${ilk_library_dir}/cmake/ilk)
  install(EXPORT ilk NAMESPACE ilk:: FILE ilkConfig.cmake DESTINATION ${package_dir})
  write_basic_package_version_file(ilkConfigVersion.cmake COMPATIBILITY SameMajorVersion)
  install(FILES ${PROJECT_BINARY_DIR}/ilkConfigVersion.cmake DESTINATION ${package_dir})

  # The build folder is a package too, with the private headers that halide/ needs to build alone.
  export(TARGETS ilk ilk_internal NAMESPACE ilk:: FILE ilkConfig.cmake)
endif()

# libilk looks for the plug-in in its own directory.
ilk_install_client(ilk_cuda ${ilk_library_dir})
