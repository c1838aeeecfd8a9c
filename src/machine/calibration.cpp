#include "machine/calibration.hpp"

#include <unistd.h>

#include <array>
#include <cstdlib>
#include <filesystem>

#include "base/fail.hpp"

namespace seqweave::machine {
namespace {

std::string variable(const char* name) {
  const char* const value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

std::string calibration_path() {
  if (const char* const path = std::getenv("SEQWEAVE_CALIBRATION")) {
    return path;
  }
  std::string cache = variable("XDG_CACHE_HOME");
  if (cache.empty() && variable("HOME").empty()) {
    return {};
  }
  // The machines of a cluster often share one home.
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  return fmt::format("{}/seqweave/calibration-{}.json",
                     cache.empty() ? variable("HOME") + "/.cache" : cache, host.data());
}

Measurements saved_measurements(const std::string& device_name) {
  const std::string path = calibration_path();
  if (std::error_code unreachable; !std::filesystem::exists(path, unreachable)) {
    return {};
  }
  try {
    return load_calibration(path)[device_name];
  } catch (const ArgumentError& error) {
    fail("{}. Delete the file, or replace it with `seqweave doctor`", error.what());
  }
}

std::string save_measurements(const std::string& device_name, const Measurements& measurements) {
  std::string path = calibration_path();
  if (path.empty()) {
    fail("the calibration has no place; expected a path in SEQWEAVE_CALIBRATION, or HOME");
  }
  Calibration calibration;
  try {
    calibration = load_calibration(path);
  } catch (const ArgumentError&) {
    // Writing anew is how a damaged file is repaired. If the folder cannot be made, writing says
    // so.
    std::error_code ignored;
    std::filesystem::create_directories(std::filesystem::path(path).parent_path(), ignored);
  }
  calibration[device_name] = measurements;
  save_calibration(calibration, path);
  return path;
}

}  // namespace seqweave::machine
