#pragma once

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <string>
#include <system_error>

#include "base/fail.hpp"

namespace seqweave {

struct InputFile {
  std::string source;  ///< The argument and the path, for errors.
  std::ifstream stream;
  std::uint64_t bytes = 0;

  InputFile(std::string_view argument, const std::string& path)
      : source(fmt::format("{} '{}'", argument, path)) {
    std::error_code error;
    bytes = std::filesystem::file_size(path, error);
    if (!error) {
      stream.open(path, std::ios::binary);
      error.assign(stream ? 0 : errno, std::generic_category());
    }
    if (error) {
      fail("{} cannot be read: {}; expected a regular file", source, error.message());
    }
    // The file may have been replaced since its size was read.
    if (const std::streamoff end = stream.rdbuf()->pubseekoff(0, std::ios::end); end >= 0) {
      bytes = end;
      stream.seekg(0);
    }
  }

  void read(void* to, std::uint64_t count) {
    if (!stream.read(static_cast<char*>(to), static_cast<std::streamsize>(count))) {
      fail("{} ends before its content does", source);
    }
  }
};

}  // namespace seqweave
