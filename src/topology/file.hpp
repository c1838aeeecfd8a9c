#pragma once

#include <map>
#include <string>

#include "topology/data.hpp"

namespace seqweave {

constexpr std::uint64_t kMostDescriptionBytes = std::uint64_t{32} << 20U;

/// Some of the fields of `Rates`, by name.
using Measurements = std::map<std::string, double>;

/// What has been measured on this machine, by the name of the device.
using Calibration = std::map<std::string, Measurements>;

void overwrite_rates(const Measurements& measurements, Rates& rates);

Calibration load_calibration(const std::string& path);
/// The file appears whole or not at all.
void save_calibration(const Calibration& calibration, const std::string& path);

/// The text of a file that describes a machine. `argument` names the path in errors.
std::string read_description(std::string_view argument, const std::string& path);

}  // namespace seqweave
