#include "base/output_file.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <random>
#include <system_error>

#include "base/fail.hpp"

namespace seqweave {
namespace {

/// Unlike `weakly_canonical`, this also follows a link to a file that does not exist yet.
std::filesystem::path end_of_links(std::filesystem::path path) {
  constexpr int kMostLinks = 40;  // As in Linux.
  for (int link = 0; link < kMostLinks; ++link) {
    std::error_code is_no_link;
    const std::filesystem::path next = std::filesystem::read_symlink(path, is_no_link);
    if (is_no_link) {
      break;
    }
    path = path.parent_path() / next;
  }
  return path;
}

/// Not by process id: the ranks of containers that share a volume often have the same.
std::string temporary_name() {
  std::random_device source;
  return fmt::format("seqweave-{:08x}{:08x}.partial", source(), source());
}

/// Only root may give a file away, and some file systems have no owners or permissions.
void try_to_give_access(int descriptor, const struct stat& like) {
  constexpr auto kSameOwner = static_cast<uid_t>(-1);
  [[maybe_unused]] const bool has_group = fchown(descriptor, like.st_uid, like.st_gid) == 0 ||
                                          fchown(descriptor, kSameOwner, like.st_gid) == 0;
  fchmod(descriptor, like.st_mode & ACCESSPERMS);
}

}  // namespace

OutputFile::OutputFile(std::string_view argument, const std::string& path)
    : source_(fmt::format("{} '{}'", argument, path)),
      target_(end_of_links(path)),
      temporary_(target_.parent_path() / temporary_name()) {
  // By `path`, so that the kernel refuses the links that it would not follow.
  struct stat replaced{};
  const bool exists = stat(path.c_str(), &replaced) == 0;
  check(exists || errno == ENOENT);
  if (exists && !S_ISREG(replaced.st_mode)) {
    fail("{} cannot be written: it is not a regular file", source_);
  }
  stream_.reset(std::fopen(temporary_.c_str(), "wbxe"));
  check(stream_ != nullptr);
  if (exists) {
    try_to_give_access(fileno(stream_.get()), replaced);
  }
}

OutputFile::~OutputFile() {
  stream_.reset();
  std::error_code ignored;
  std::filesystem::remove(temporary_, ignored);
}

void OutputFile::write(const void* data, std::size_t bytes) {
  check(bytes == 0 || std::fwrite(data, 1, bytes, stream_.get()) == bytes);
}

void OutputFile::commit() {
  check(std::fflush(stream_.get()) == 0);
  // Else a crash could keep the renaming and lose the content. Some file systems cannot do this.
  check(fsync(fileno(stream_.get())) == 0 || errno == EINVAL);
  check(std::fclose(stream_.release()) == 0);
  check(std::rename(temporary_.c_str(), target_.c_str()) == 0);
}

void OutputFile::check(bool succeeded) const {
  if (!succeeded) {
    fail("{} cannot be written: {}", source_, std::generic_category().message(errno));
  }
}

void write_file(std::string_view argument, const std::string& path, std::string_view text) {
  OutputFile file(argument, path);
  file.write(text.data(), text.size());
  file.commit();
}

}  // namespace seqweave
