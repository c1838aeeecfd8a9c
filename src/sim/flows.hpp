#pragma once

#include <optional>
#include <set>
#include <vector>

#include "sim/links.hpp"

namespace seqweave::sim {

/// The transfers that are under way. A link is divided equally between those that cross it, and
/// each moves at the least of its shares.
class Flows {
 public:
  /// The tasks that wait for a transfer. The second is negative unless it is a message.
  using Waiters = std::pair<int, int>;

  explicit Flows(const Links& links);

  void start(const Path& path, double bytes, Waiters waiters);
  /// Removes a transfer that has ended by `now`, if there is one.
  std::optional<Waiters> take_ended(double now);

  /// Divides the links anew, once all that starts or ends at `now` has. Returns when the next
  /// transfer will end, or infinity.
  double settle(double now);

  /// By link, of every transfer so far.
  const std::vector<double>& bytes() const { return bytes_; }

 private:
  struct Flow {
    Path path;
    Waiters waiters;
    double bytes_left = 0;  ///< At `since`.
    double since = 0;
    double bytes_per_second = 0;  ///< 0 until it is settled.
    double end = 0;
    bool stale = false;
  };

  void touch(int link);
  void mark_stale(int index);
  double share(const Path& path) const;

  const Links& links_;
  std::vector<Flow> flows_;
  std::vector<int> unused_;              ///< Places in `flows_`.
  std::vector<std::vector<int>> users_;  ///< By link.
  std::vector<double> bytes_;
  std::set<std::pair<double, int>> ends_;
  std::set<int> touched_links_;
  std::vector<int> stale_flows_;
};

}  // namespace seqweave::sim
