#include <algorithm>

#include "base/fail.hpp"
#include "base/limits.hpp"
#include "report/data.hpp"
#include "transport/routing.hpp"
#include "transport/transport.hpp"

namespace seqweave {
namespace {

using report::show_seconds;

void check_shape(const LayerShape& shape, DeviceKind device) {
  if (shape.tokens < 1 || shape.text_tokens < 0 || shape.text_tokens > kMaxTokens - shape.tokens) {
    fail("tokens is {} and text_tokens is {}; expected at least 1 and 0, and at most {} in all",
         shape.tokens, shape.text_tokens, kMaxTokens);
  }
  if (shape.batch < 1 || shape.heads < 1 || shape.batch > kMaxPlanes / shape.heads) {
    fail("batch is {} and heads is {}; expected 1 to {} heads in all batches together", shape.batch,
         shape.heads, kMaxPlanes);
  }
  if (shape.head_dim < 8 || shape.head_dim > kMaxHeadDim || shape.head_dim % 8 != 0) {
    fail("head_dim is {}; expected a multiple of 8 up to {}", shape.head_dim, kMaxHeadDim);
  }
  if (shape.type == ElementType::Bool ||
      (shape.type == ElementType::Float32 && device != DeviceKind::Cpu)) {
    fail("type is {}; expected bfloat16 or float16, or float32 for CPU ranks",
         to_string(shape.type));
  }
}

/// The routes that a Group would take.
Fabric make_fabric(const Topology& machine, const std::string& name) {
  using transport::Kind;
  const TopologyData& topology = machine.data();
  const bool on_cpu = topology.kind == DeviceKind::Cpu;
  const transport::Choice choice = transport::parse_choice(name);
  if ((choice.within != Kind::Auto && on_cpu != (choice.within == Kind::Shm)) ||
      (on_cpu && choice.between != Kind::Auto)) {
    fail("transport is '{}', which is not for the topology's {} ranks; expected {}", name,
         on_cpu ? "CPU" : "GPU", on_cpu ? "auto or shm" : "auto, ipc, staged, nccl or nvshmem");
  }
  const transport::Routing routing = transport::read_routing(0, topology.kind);
  transport::check_routing(routing, choice);
  std::vector<int> nodes(topology.ranks());
  std::ranges::transform(topology.sites, nodes.begin(), &Site::node);
  const int processors = std::ranges::max(topology.sites, {}, &Site::processors).processors;
  const Route between = choice.between == Kind::Nvshmem ? Route::Put : Route::Message;
  const bool network_alone =
      choice.within == Kind::Auto && choice.between != Kind::Auto && machine.nodes() == 1;
  const auto route_within_node = [&](int from, int to) {
    const bool has_access = topology.connection(from, to).peer_access;
    if (choice.within == Kind::Ipc && !has_access &&
        topology.sites[from].device != topology.sites[to].device) {
      fail("transport is '{}', but rank {} has no peer access to rank {}; expected auto or staged",
           name, from, to);
    }
    const bool direct =
        on_cpu || choice.within == Kind::Ipc || (choice.within == Kind::Auto && has_access);
    return direct ? Route::Direct : Route::Staged;
  };
  Fabric fabric = Fabric::of_nodes(nodes, processors, Route::Direct, between);
  fabric.has_routers = routing == transport::Routing::Always;
  choice::note_links(machine, fabric);
  for (int from = 0; from < fabric.ranks; ++from) {
    for (int to = 0; to < fabric.ranks; ++to) {
      if (from != to && nodes[from] == nodes[to]) {
        fabric.routes[from * fabric.ranks + to] =
            network_alone ? between : route_within_node(from, to);
      }
    }
  }
  return fabric;
}

std::vector<Holding> deal(std::int64_t tokens, int ranks,
                          const std::optional<Placement>& placement) {
  if (placement && (placement->ranks() != ranks || placement->tokens() != tokens)) {
    fail("placement has {} tokens on {} ranks; expected {} on the topology's {}",
         placement->tokens(), placement->ranks(), tokens, ranks);
  }
  if (placement) {
    return choice::holdings_of(*placement);
  }
  std::vector<Holding> holdings(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    holdings[rank].tokens = tokens / ranks + (rank < tokens % ranks ? 1 : 0);
  }
  return holdings;
}

Candidate summarise(const choice::Trial& trial, const Fabric& fabric) {
  const plan::Plan& plan = trial.planned.plan;
  Candidate candidate{.strategy = to_string(trial.planned.strategy),
                      .predicted_seconds = trial.timeline.seconds,
                      .kernel_seconds = trial.timeline.kernel_seconds,
                      .link_seconds = trial.timeline.busiest_link.seconds,
                      .busiest_link = trial.timeline.busiest_link.link};
  const std::vector<std::int64_t> traffic = report::traffic_matrix(plan);
  for (int from = 0; from < fabric.ranks; ++from) {
    for (int to = 0; to < fabric.ranks; ++to) {
      const std::int64_t bytes = traffic[from * fabric.ranks + to];
      candidate.bytes_moved += bytes;
      candidate.inter_node_bytes += fabric.nodes[from] == fabric.nodes[to] ? 0 : bytes;
    }
  }
  candidate.workspace_bytes = workspace_bytes(plan);
  for (const plan::Footprint& footprint : plan.footprints) {
    candidate.staging_bytes = std::max(candidate.staging_bytes, footprint.staging_bytes);
  }
  return candidate;
}

std::string compare_with_others(const LayerPlanData& data, const std::vector<Candidate>& all) {
  const Candidate& chosen = data.chosen;
  const auto other = std::ranges::find_if(
      all, [&](const Candidate& candidate) { return candidate.strategy != chosen.strategy; });
  if (other == all.end()) {
    return "On one rank all strategies are the same.";
  }
  const double ratio = other->predicted_seconds / chosen.predicted_seconds;
  if (data.settings.strategy != planner::Strategy::Auto) {
    return fmt::format("{} was asked for; the best other, {}, takes {:.2f} times as long.",
                       chosen.strategy, other->strategy, ratio);
  }
  if (ratio < 1 - choice::kLeastGain) {
    const bool may_lack_room =
        choice::buys_balance(data.problem, planner::parse_strategy(other->strategy));
    return fmt::format("{} takes {:.2f} times as long as {}, but needs more host time or memory{}.",
                       other->strategy, ratio, chosen.strategy,
                       may_lack_room ? ", or would wait for its links in a sparser layer" : "");
  }
  if (ratio < 1 + choice::kLeastGain) {
    return fmt::format("{} is as fast as any, to within {:.0f}%, and so is {}.", chosen.strategy,
                       100 * choice::kLeastGain, other->strategy);
  }
  return fmt::format("{} is fastest; the next, {}, takes {:.2f} times as long.", chosen.strategy,
                     other->strategy, ratio);
}

}  // namespace

LayerPlan plan_layer(const LayerShape& shape, const Topology& topology,
                     const PlanOptions& options) {
  check_shape(shape, topology.data().kind);
  const planner::Settings settings = {planner::parse_strategy(options.strategy), options.overlap,
                                      options.ulysses_degree, options.ring_degree};
  const std::optional<Predictor>& predictor = options.predictor;
  if (predictor && options.mask) {
    fail("mask and predictor are both given; expected at most one");
  }
  Fabric fabric = make_fabric(topology, options.transport);
  Problem problem({.batch = shape.batch,
                   .heads = shape.heads,
                   .head_dim = shape.head_dim,
                   .text_tokens = shape.text_tokens,
                   .type = shape.type,
                   .coded_wire = is_coded(options.wire),
                   .density = predictor ? predictor->density() : DensityRange()},
                  deal(shape.tokens, topology.ranks(), options.placement), options.mask,
                  options.placement, predictor ? &predictor->grid() : nullptr);
  choice::Trial trial = choice::try_strategy(problem, fabric, topology, settings);
  Candidate chosen = summarise(trial, fabric);
  return LayerPlan(std::make_shared<const LayerPlanData>(topology, std::move(fabric), options.mask,
                                                         std::move(problem), settings,
                                                         std::move(trial), std::move(chosen)));
}

const Candidate& LayerPlan::chosen() const { return data_->chosen; }

const std::vector<Candidate>& LayerPlan::candidates() const {
  const LayerPlanData& data = *data_;
  std::call_once(data.compared, [&] {
    std::vector all = {data.chosen};
    for (const planner::Strategy strategy : choice::candidates(data.problem, data.fabric)) {
      if (strategy != data.trial.planned.strategy) {
        all.push_back(summarise(choice::try_strategy(data.problem, data.fabric, data.topology,
                                                     {strategy, data.settings.overlap}),
                                data.fabric));
      }
    }
    std::ranges::stable_sort(all, {}, &Candidate::predicted_seconds);
    data.candidates = std::move(all);
  });
  return data.candidates;
}

std::string LayerPlan::reason() const {
  const Candidate& chosen = data_->chosen;
  std::string text =
      fmt::format("{} Of its {}, kernels take {} on the busiest rank",
                  compare_with_others(*data_, candidates()), show_seconds(chosen.predicted_seconds),
                  show_seconds(chosen.kernel_seconds));
  if (!chosen.busiest_link.empty()) {
    text += fmt::format(", and the busiest link, {}, needs {}", chosen.busiest_link,
                        show_seconds(chosen.link_seconds));
  }
  return text + ".";
}

std::optional<std::string> LayerPlan::warning() const {
  return choice::advise_fewer_ranks(data_->problem, data_->mask, data_->fabric, data_->topology,
                                    data_->chosen.predicted_seconds);
}

}  // namespace seqweave
