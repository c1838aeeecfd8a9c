#include "seqweave/attention.hpp"

#include <map>
#include <mutex>
#include <tuple>

#include "api/rank.hpp"

namespace seqweave {
namespace {

/// A group of one for each device and kernel, which keeps its plans and its arena between calls.
struct Soloists {
  std::mutex mutex;
  std::map<std::tuple<DeviceKind, int, std::string>, std::shared_ptr<Rank>> ranks;
};

Soloists& soloists() {
  // Never destroyed: at exit CUDA may have shut down first.
  static auto* const instance = new Soloists;
  return *instance;
}

std::shared_ptr<Rank> soloist(Device device, const std::string& kernel) {
  Soloists& known = soloists();
  const std::scoped_lock lock(known.mutex);
  std::shared_ptr<Rank>& rank = known.ranks[{device.kind, device.index, kernel}];
  if (!rank) {
    rank = std::make_shared<Rank>(Bootstrap{}, device, device::Share{},
                                  GroupOptions{.kernel = kernel});
  }
  return rank;
}

}  // namespace

void attention(const Operands& operands, const AttentionOptions& options,
               const std::string& kernel) {
  // On one rank all strategies are the same; naming one saves choosing.
  soloist(operands.query.device, kernel)->attend(operands, nullptr, {options, {}, "ulysses"});
}

void release_memory() {
  Soloists& known = soloists();
  const std::scoped_lock lock(known.mutex);
  known.ranks.clear();
}

}  // namespace seqweave
