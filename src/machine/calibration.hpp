#pragma once

#include <string>

#include "topology/file.hpp"

namespace seqweave::machine {

/// SEQWEAVE_CALIBRATION if it is set, or else a file for this host in the user's cache. Empty if
/// the variable is, or if the user has no home.
std::string calibration_path();

/// Empty if there is no file, or if it has nothing for a device of that name.
Measurements saved_measurements(const std::string& device_name);

/// Keeps what a readable file has for other devices. Returns the path.
std::string save_measurements(const std::string& device_name, const Measurements& measurements);

}  // namespace seqweave::machine
