// libFuzzer targets, one for each parser, chosen by --parser=NAME; scripts/fuzz runs them. A parser
// may accept its input or throw an ArgumentError. What it accepts must survive a round trip.

#include <sys/mman.h>
#include <unistd.h>

#include <span>
#include <stdexcept>

#include "base/fail.hpp"
#include "cli/safetensors.hpp"
#include "cli/windows_file.hpp"
#include "seqweave/placement.hpp"
#include "topology/file.hpp"

namespace seqweave {
namespace {

using Parser = void (*)(std::string_view);

/// The path of a file in memory that holds `bytes`.
std::string as_file(std::string_view bytes) {
  static const int file = memfd_create("input", 0);
  if (ftruncate(file, 0) != 0 || pwrite(file, bytes.data(), bytes.size(), 0) != std::ssize(bytes)) {
    fail<std::runtime_error>("could not write the input");
  }
  return fmt::format("/proc/self/fd/{}", file);
}

template <class Stored>
void round_trip(const Stored& stored) {
  const std::string text = stored.to_json();
  try {
    if (Stored::from_json(text).to_json() == text) {
      return;
    }
  } catch (const ArgumentError& error) {
    fail<std::logic_error>("what was written is refused: {}", error.what());
  }
  fail<std::logic_error>("what was written is read as something else: {}", text);
}

Parser find_parser(std::span<char*> arguments) {
  const std::map<std::string_view, Parser> parsers = {
      {"--parser=calibration", [](std::string_view text) { load_calibration(as_file(text)); }},
      {"--parser=nvidia-smi",
       [](std::string_view text) { round_trip(Topology::from_nvidia_smi(text, 2)); }},
      {"--parser=placement", [](std::string_view text) { round_trip(Placement::from_json(text)); }},
      {"--parser=safetensors",
       [](std::string_view bytes) {
         cli::read_safetensors(as_file(bytes), {{"q", 4}, {"key_valid", 2}});
       }},
      {"--parser=topology", [](std::string_view text) { round_trip(Topology::from_json(text)); }},
      {"--parser=windows",
       [](std::string_view text) { cli::read_windows(as_file(text), 1, std::nullopt, 2); }}};
  for (const char* argument : arguments) {
    if (const auto found = parsers.find(argument); found != parsers.end()) {
      return found->second;
    }
  }
  fail("no parser is named; expected --parser=NAME for a folder of tests/fuzz/seeds");
}

Parser parser = nullptr;

}  // namespace
}  // namespace seqweave

// NOLINTBEGIN(readability-identifier-naming)

extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) {
  seqweave::parser = seqweave::find_parser({*arguments, static_cast<std::size_t>(*count)});
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  try {
    seqweave::parser({data, size});
  } catch (const seqweave::ArgumentError& error) {
    if (*error.what() == '\0') {
      throw;
    }
  }
  return 0;
}

// NOLINTEND(readability-identifier-naming)
