# A wheel gets the command line and the router. `cmake --install` also gives the headers and one shared library,
# so that a project which finds it need not find seqweave's own dependencies.

if(SKBUILD)
  install(TARGETS seqweave_cli RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR})
  install(TARGETS seqweave_router RUNTIME DESTINATION seqweave)
  return()
endif()

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

add_library(seqweave_shared SHARED)
set_target_properties(seqweave_shared PROPERTIES
  OUTPUT_NAME seqweave EXPORT_NAME seqweave LINKER_LANGUAGE CXX
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
target_compile_features(seqweave_shared INTERFACE cxx_std_20)
# The CUDA runtime inside must not meet the one that the program loads.
target_link_options(seqweave_shared PRIVATE LINKER:--exclude-libs,ALL)

# Adds the objects of every library that is declared under src/.
function(seqweave_share_layers directory)
  get_directory_property(targets DIRECTORY ${directory} BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_target_property(type ${target} TYPE)
    if(type MATCHES "^(STATIC|OBJECT)_LIBRARY$")
      target_sources(seqweave_shared PRIVATE $<TARGET_OBJECTS:${target}>)
      target_link_libraries(seqweave_shared PRIVATE ${target})
    endif()
  endforeach()
  get_directory_property(children DIRECTORY ${directory} SUBDIRECTORIES)
  foreach(child IN LISTS children)
    seqweave_share_layers(${child})
  endforeach()
endfunction()

get_directory_property(directories SUBDIRECTORIES)
foreach(directory IN LISTS directories)
  cmake_path(GET directory PARENT_PATH parent)
  if(parent STREQUAL "${PROJECT_SOURCE_DIR}/src")
    seqweave_share_layers(${directory})
  endif()
endforeach()

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/seqweave)
install(TARGETS seqweave_cli seqweave_router)
install(TARGETS seqweave_shared EXPORT seqweave INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/seqweave TYPE INCLUDE)
install(EXPORT seqweave
  NAMESPACE seqweave:: FILE seqweaveConfig.cmake DESTINATION ${package_directory})
write_basic_package_version_file(seqweaveConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/seqweaveConfigVersion.cmake DESTINATION ${package_directory})
