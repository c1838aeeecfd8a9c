#pragma once

#include <array>
#include <mutex>
#include <optional>
#include <set>

#include "planner/planner.hpp"
#include "seqweave/group.hpp"

namespace seqweave {

/// Makes a rank's plans, and settles `auto` on a topology that every rank has alike.
class Strategist {
 public:
  /// Collective: the ranks tell each other where they are. If one throws, all do. `processors` is
  /// this rank's share of its device.
  Strategist(const Bootstrap& bootstrap, Device device, int processors, const Fabric& fabric,
             const GroupOptions& options);

  /// `mask` is the problem's.
  planner::Planned plan(const Problem& problem, const std::optional<BlockMask>& mask,
                        const Fabric& fabric, const planner::Settings& settings);

  /// Tells the caller what planning found, if anything. The caller's handler may throw, so this
  /// belongs after a call, not inside one.
  void warn();

  Topology topology() const;

 private:
  using Size = std::array<std::int64_t, 5>;

  /// Warns once for each size of the tensors: a model may have hundreds of masks for one.
  void advise(const Problem& problem, const std::optional<BlockMask>& mask, const Fabric& fabric,
              double seconds);

  int rank_;
  Device device_;
  std::optional<Topology> topology_;  ///< A rank that is alone has no need of one.
  std::function<void(const std::string&)> on_warning_;
  std::set<Size> warned_sizes_;
  std::mutex mutex_;
  std::optional<std::string> warning_;
};

}  // namespace seqweave
