#pragma once

#include <fmt/format.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace seqweave {

/// Whether an environment variable is set to anything but nothing or 0.
inline bool switched_on(const char* variable) {
  const char* const setting = std::getenv(variable);
  return setting != nullptr && *setting != '\0' && std::string_view(setting) != "0";
}

/// Writes a line to standard error. For what a user must learn even though the work goes on.
inline void notify(int rank, std::string_view line) {
  std::fputs(fmt::format("seqweave, rank {}: {}\n", rank, line).c_str(), stderr);
}

/// The same, if SEQWEAVE_LOG is on.
template <class... Arguments>
void log(int rank, fmt::format_string<Arguments...> message, Arguments&&... arguments) {
  if (switched_on("SEQWEAVE_LOG")) {
    notify(rank, fmt::format(message, std::forward<Arguments>(arguments)...));
  }
}

}  // namespace seqweave
