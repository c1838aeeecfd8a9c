#include "placement/diffusion.hpp"

#include "base/arithmetic.hpp"
#include "placement/halving.hpp"

namespace seqweave::placement {
namespace {

/// Spreads heat among some units.
class Conductor {
 public:
  Conductor(const Graph& graph, Units units)
      : graph_(graph),
        units_(units),
        shares_(graph.nets.size()),
        sums_(graph.nets.size()),
        totals_(graph.size()) {
    std::vector<int> readers(graph.nets.size());
    for (const std::int32_t unit : units) {
      for (const std::int32_t net : graph.units[unit].reads) {
        if (readers[net]++ == 0) {
          nets_.push_back(net);
        }
        totals_[unit] += worth(net);
      }
    }
    for (const std::int32_t net : nets_) {
      shares_[net] = worth(net) / readers[net];
    }
  }

  /// Each net takes the mean of its readers, and then each unit that of its nets.
  void spread(std::vector<double>& heat) {
    for (const std::int32_t net : nets_) {
      sums_[net] = 0;
    }
    for (const std::int32_t unit : units_) {
      for (const std::int32_t net : graph_.units[unit].reads) {
        sums_[net] += heat[unit];
      }
    }
    for (const std::int32_t unit : units_) {
      double sum = 0;
      for (const std::int32_t net : graph_.units[unit].reads) {
        sum += sums_[net] * shares_[net];
      }
      heat[unit] = totals_[unit] > 0 ? sum / totals_[unit] : heat[unit];
    }
  }

 private:
  double worth(std::int32_t net) const {
    return static_cast<double>(graph_.nets[net].tokens) * graph_.weights[graph_.nets[net].pattern];
  }

  const Graph& graph_;
  Units units_;
  std::vector<std::int32_t> nets_;  ///< Those that the units read.
  std::vector<double> shares_;      ///< By net: its worth over its readers among the units.
  std::vector<double> sums_;        ///< By net: the heat of those readers.
  std::vector<double> totals_;      ///< By unit: the worth of its nets.
};

void arrange_by_heat(const Graph& graph, std::int64_t passes, Random& random, Units units) {
  constexpr std::int64_t kRounds = 4;
  Conductor conductor(graph, units);
  std::vector<double> heat(graph.size());
  for (const std::int32_t unit : units) {
    heat[unit] = random.fraction();
  }
  for (std::int64_t round = 0; round < kRounds; ++round) {
    for (std::int64_t pass = 0; pass < ceil_div(passes, kRounds); ++pass) {
      conductor.spread(heat);
    }
    std::ranges::sort(units, {}, [&](std::int32_t unit) { return std::pair(heat[unit], unit); });
    for (std::size_t index = 0; index < units.size(); ++index) {
      heat[units[index]] = 2 * index < units.size() ? 0 : 1;
    }
  }
}

}  // namespace

Owners diffuse_parts(const Graph& graph, int ranks, std::int64_t passes, Random& random) {
  return halve(graph, ranks, [&](Units part) { arrange_by_heat(graph, passes, random, part); });
}

}  // namespace seqweave::placement
