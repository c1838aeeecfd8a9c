#pragma once

#include <map>
#include <string>

#include "cli/host_tensor.hpp"

namespace seqweave::cli {

/// Reads the tensors of a safetensors file that `dimensions` names, each with that many axes;
/// they get trailing axes of extent 1. Says on standard error which others it leaves unread.
NamedTensors read_safetensors(const std::string& path,
                              const std::map<std::string, std::size_t>& dimensions);

/// Throws now if `write_safetensors` could not create the file.
void check_writable(const std::string& path);

/// Replaces the file only once all of it is written.
void write_safetensors(const std::string& path, const NamedTensors& tensors);

}  // namespace seqweave::cli
