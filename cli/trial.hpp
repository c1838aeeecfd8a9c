#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "cli/doctor.hpp"
#include "cli/progress.hpp"
#include "seqweave/group.hpp"

// A trial runs a ring over one transport, checks the answer and times it. It returns an entry for
// the doctor's report, and throws if the ring cannot run.

namespace seqweave::cli {

nlohmann::ordered_json try_on_threads(std::vector<Group>& groups, Progress& progress);

/// Two copies of this program share `flags.device` and use `flags.twin_transport`. For "nccl" and
/// "nvshmem" they pose as two nodes, on loopback. They look for libraries in `library_folder`
/// first, unless it is empty.
nlohmann::ordered_json try_on_processes(const DoctorFlags& flags,
                                        const std::string& library_folder);

/// What those copies do.
void take_part_in_trial(const DoctorFlags& flags);

}  // namespace seqweave::cli
