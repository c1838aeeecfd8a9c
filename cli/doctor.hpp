#pragma once

#include <optional>
#include <string>

namespace seqweave::cli {

struct DoctorFlags {
  std::string device = "auto";
  double timeout_seconds = 60;
  bool json = false;

  // Given only to the copies of itself that the doctor starts.
  std::optional<int> twin_rank;
  std::string twin_transport;
};

/// Prints the report, and returns whether no check failed.
bool run_doctor(const DoctorFlags& flags);

}  // namespace seqweave::cli
