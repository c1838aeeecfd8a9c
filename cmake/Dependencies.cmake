# Installed packages are preferred, so that the build works offline; the rest are downloaded.

include(FetchContent)

macro(seqweave_dependency package version repository tag)
  find_package(${package} ${version} QUIET)
  if(NOT ${package}_FOUND)
    message(STATUS "${package} ${version} is not installed: downloading ${repository} ${tag}")
    FetchContent_Declare(${package}
      GIT_REPOSITORY https://github.com/${repository}.git GIT_TAG ${tag} GIT_SHALLOW ON)
    FetchContent_MakeAvailable(${package})
  endif()
endmacro()

find_package(Threads REQUIRED)

set(FMT_INSTALL OFF)
seqweave_dependency(fmt 8 fmtlib/fmt 11.1.4)
seqweave_dependency(nlohmann_json 3.10 nlohmann/json v3.11.3)
seqweave_dependency(CLI11 2.1 CLIUtils/CLI11 v2.4.2)
if(SEQWEAVE_TESTS)
  find_package(GTest REQUIRED)
endif()

# A wheel must not need the build machine's libfmt; elsewhere the library compiles faster.
option(SEQWEAVE_EMBED_FMT "In a wheel, compile fmt in instead of linking its library" ON)
if(SKBUILD AND SEQWEAVE_EMBED_FMT)
  set(SEQWEAVE_FMT fmt::fmt-header-only)
else()
  set(SEQWEAVE_FMT fmt::fmt)
endif()
