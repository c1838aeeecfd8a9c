#pragma once

#include <string>

namespace seqweave::cli {

struct DoctorFlags {
  std::string device = "auto";
  bool json = false;
};

/// Prints the report, and returns whether no check failed.
bool run_doctor(const DoctorFlags& flags);

}  // namespace seqweave::cli
