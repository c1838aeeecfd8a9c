#include "cli/report_text.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace seqweave::cli {

void print_field(std::string_view label, std::string text) {
  constexpr std::size_t kLineLetters = 88;
  // Names come from files, and must not drive the terminal.
  std::ranges::replace_if(text, [](unsigned char letter) { return letter < ' '; }, ' ');
  for (std::string_view rest = text; !rest.empty(); label = "") {
    std::size_t end = rest.size() > kLineLetters ? rest.rfind(' ', kLineLetters) : rest.size();
    if (end == std::string_view::npos) {
      end = std::min(rest.find(' '), rest.size());
    }
    fmt::print("{:<11}{}\n", label, rest.substr(0, end));
    rest.remove_prefix(std::min(end + 1, rest.size()));
  }
}

}  // namespace seqweave::cli
