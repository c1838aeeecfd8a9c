#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

namespace seqweave {

/// A file that appears whole at `commit`, or not at all. Several threads, processes or hosts may
/// write the same path at once. It is written through symbolic links, and takes over the
/// permissions and owner of the file that it replaces, as far as this process may give them.
class OutputFile {
 public:
  /// `argument` names the path in errors.
  OutputFile(std::string_view argument, const std::string& path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void write(const void* data, std::size_t bytes);
  /// Once.
  void commit();

 private:
  /// Throws with `errno` as the cause.
  void check(bool succeeded) const;

  std::string source_;
  std::filesystem::path target_;
  std::filesystem::path temporary_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> stream_{nullptr, std::fclose};
};

void write_file(std::string_view argument, const std::string& path, std::string_view text);

}  // namespace seqweave
