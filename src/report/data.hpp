#pragma once

#include <mutex>
#include <string>
#include <vector>

#include "choice/choice.hpp"
#include "report/units.hpp"
#include "seqweave/plan.hpp"

namespace seqweave {

struct LayerPlanData {
  Topology topology;
  Fabric fabric;
  std::optional<BlockMask> mask;
  Problem problem;
  planner::Settings settings;
  choice::Trial trial;
  Candidate chosen;
  mutable std::once_flag compared;
  mutable std::vector<Candidate> candidates;
};

namespace report {

/// What an operation does, for people.
struct Activity {
  enum Kind : std::uint8_t { Attend, Rearrange, Send, Receive, Network, Kinds };

  Kind kind = Attend;
  std::string name;
  std::int64_t bytes = 0;
};

Activity activity_of(const plan::Operation& operation, const Shape& shape);
const char* lane_name(plan::Lane lane);

/// Bytes by sender * ranks + receiver.
std::vector<std::int64_t> traffic_matrix(const plan::Plan& plan);

}  // namespace report
}  // namespace seqweave
