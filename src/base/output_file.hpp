#pragma once

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <string>
#include <system_error>

#include "base/fail.hpp"

namespace seqweave {

/// A file that appears whole at `commit`, or not at all. Several threads or processes may write
/// the same path at once.
class OutputFile {
 public:
  /// `argument` names the path in errors.
  OutputFile(std::string_view argument, const std::string& path)
      : source_(fmt::format("{} '{}'", argument, path)), path_(path) {
    static std::atomic<int> serial;
    temporary_ = fmt::format("{}.{}.{}.partial", path, getpid(), serial++);
    std::error_code absent;
    const auto status = std::filesystem::status(path, absent);
    if (std::filesystem::exists(status) && !std::filesystem::is_regular_file(status)) {
      fail("{} cannot be written: it is not a regular file", source_);
    }
    stream_.open(temporary_, std::ios::binary);
    if (!stream_) {
      refuse();
    }
  }

  ~OutputFile() {
    std::error_code ignored;
    std::filesystem::remove(temporary_, ignored);
  }

  void write(const void* data, std::size_t bytes) {
    stream_.write(static_cast<const char*>(data), static_cast<std::streamsize>(bytes));
  }

  void commit() {
    stream_.close();
    if (!stream_ || std::rename(temporary_.c_str(), path_.c_str()) != 0) {
      refuse();
    }
  }

 private:
  [[noreturn]] void refuse() const {
    fail("{} cannot be written: {}", source_, std::generic_category().message(errno));
  }

  std::string source_;
  std::string path_;
  std::string temporary_;
  std::ofstream stream_;
};

inline void write_file(std::string_view argument, const std::string& path, std::string_view text) {
  OutputFile file(argument, path);
  file.write(text.data(), text.size());
  file.commit();
}

}  // namespace seqweave
