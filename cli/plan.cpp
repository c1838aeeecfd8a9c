#include "cli/plan.hpp"

#include <algorithm>
#include <iostream>
#include <nlohmann/json.hpp>
#include <numeric>

#include "base/fail.hpp"
#include "base/output_file.hpp"
#include "cli/progress.hpp"
#include "cli/report_text.hpp"
#include "cli/workload.hpp"
#include "device/context.hpp"
#include "report/units.hpp"
#include "seqweave/plan.hpp"
#include "topology/file.hpp"

namespace seqweave::cli {
namespace {

using Json = nlohmann::ordered_json;
using report::show_bytes;
using report::show_seconds;

void refuse_flag(const char* flag, bool given, std::string_view topology) {
  if (given) {
    fail("{0} has no meaning with {1}; expected a preset, or no {0}", flag, topology);
  }
}

Topology read_topology(const PlanFlags& flags, const std::string& path) {
  std::string text;
  if (path == "-") {
    // One byte more than either reader accepts is enough for it to refuse.
    for (char letter = 0; text.size() <= kMostDescriptionBytes && std::cin.get(letter);) {
      text += letter;
    }
  } else if (std::error_code absent; !std::filesystem::exists(path, absent)) {
    fail("--topology is '{}'; expected pcie4, pcie5, nvswitch, p4de, detect or a file", path);
  } else {
    text = read_description("--topology", path);
  }
  refuse_flag("--gpus", flags.gpus.has_value(), "a topology file");
  const std::size_t start = text.find_first_not_of(" \t\r\n\xEF\xBB\xBF");
  const bool is_json = (start != std::string::npos && text[start] == '{') ||
                       text.find("\"seqweave-") != std::string::npos;
  if (!is_json) {
    return Topology::from_nvidia_smi(text, flags.nodes.value_or(1), flags.card);
  }
  refuse_flag("--nodes", flags.nodes.has_value(), "a JSON topology");
  refuse_flag("--card", flags.card.has_value(), "a JSON topology");
  return path == "-" ? Topology::from_json(text) : Topology::load(path);
}

Topology find_topology(const PlanFlags& flags) {
  const bool shaped = flags.gpus || flags.nodes || flags.card;
  const char* const usual = flags.nodes > 1 ? "nvswitch" : "pcie5";
  const std::string name =
      flags.topology.value_or(!shaped && device::cuda_device_count() > 0 ? "detect" : usual);
  if (name == "detect") {
    refuse_flag(flags.gpus ? "--gpus" : (flags.nodes ? "--nodes" : "--card"), shaped,
                "--topology detect");
    return Topology::detect();
  }
  if (name == "pcie4" || name == "pcie5" || name == "nvswitch" || name == "p4de") {
    return Topology::preset(name, flags.gpus.value_or(8), flags.nodes.value_or(1), flags.card);
  }
  return read_topology(flags, name);
}

std::optional<Predictor> find_predictor(const PlanFlags& flags) {
  if (!flags.top_k && !flags.top_p) {
    return std::nullopt;
  }
  const auto [query_size, key_size] = block_sizes(flags.layer);
  const BlockGrid grid(query_size, key_size);
  return flags.top_k ? Predictor::top_k(*flags.top_k, grid) : Predictor::top_p(*flags.top_p, grid);
}

/// A predictor takes the place of the model's own mask.
Outline find_outline(RunOptions options, const std::optional<Predictor>& predictor) {
  if (predictor) {
    options.mask = "dense";
    options.block_size.clear();
  }
  Outline outline = outline_preset(options, "hunyuan-sta");
  if (predictor) {
    outline.mask.description = fmt::format(
        "{} {}, blocks of {} x {}", predictor->rule() == Predictor::Rule::TopK ? "top-k" : "top-p",
        predictor->share(), predictor->grid().query_block_size(),
        predictor->grid().key_block_size());
  }
  return outline;
}

Placement find_placement(const std::string& name, std::int64_t tokens,
                         const std::optional<BlockMask>& mask,
                         const std::optional<Predictor>& predictor, const Topology& topology) {
  // No search can improve on consecutive blocks before the device has chosen any.
  if (predictor && (name == "contiguous" || name == "placed")) {
    return Placement::along(tokens, topology.ranks(), predictor->grid());
  }
  if (name == "contiguous") {
    return Placement::contiguous(tokens, topology.ranks(), mask);
  }
  if (name == "placed") {
    return place({&mask, 1}, topology.ranks(), {tokens, topology});
  }
  if (std::error_code absent; !std::filesystem::exists(name, absent)) {
    fail("--placement is '{}'; expected contiguous, placed or a file", name);
  }
  return Placement::load(name);
}

Json to_json(const Candidate& candidate) {
  return {{"strategy", candidate.strategy},
          {"predicted_seconds", candidate.predicted_seconds},
          {"bytes_moved", candidate.bytes_moved},
          {"inter_node_bytes", candidate.inter_node_bytes},
          {"workspace_bytes", candidate.workspace_bytes},
          {"staging_bytes", candidate.staging_bytes},
          {"kernel_seconds", candidate.kernel_seconds},
          {"link_seconds", candidate.link_seconds},
          {"busiest_link", candidate.busiest_link}};
}

void print_table(const LayerPlan& plan) {
  const auto row = [](const auto&... cells) {
    fmt::print("{} {:<9}{:>11}{:>11}{:>14}{:>11}{:>15}{:>11}{:>11}\n", cells...);
  };
  fmt::print("\n");
  row(' ', "strategy", "predicted", "kernels", "busiest link", "moved", "between nodes",
      "workspace", "staging");
  for (const Candidate& one : plan.candidates()) {
    row(one.strategy == plan.chosen().strategy ? '*' : ' ', one.strategy,
        show_seconds(one.predicted_seconds), show_seconds(one.kernel_seconds),
        show_seconds(one.link_seconds), show_bytes(one.bytes_moved),
        show_bytes(one.inter_node_bytes), show_bytes(one.workspace_bytes),
        show_bytes(one.staging_bytes));
  }
  fmt::print("\n");
}

struct Answer {
  Topology topology;
  Outline outline;
  std::optional<Predictor> predictor;
  LayerPlan plan;
  std::optional<std::string> warning;
};

Answer work_out(const PlanFlags& flags) {
  const RunOptions& options = flags.layer;
  Progress progress;
  const Topology topology = find_topology(flags);
  progress.begin("making the mask");
  const std::optional<Predictor> predictor = find_predictor(flags);
  Outline outline = find_outline(options, predictor);
  const std::optional<BlockMask>& mask = outline.mask.mask;
  progress.begin("placing the tokens");
  const Placement placement =
      find_placement(flags.placement, outline.shape.tokens, mask, predictor, topology);
  progress.begin("simulating the strategies");
  const LayerPlan plan =
      plan_layer(outline.shape, topology,
                 {mask, placement, options.strategy, options.transport, true,
                  options.ulysses_degree, options.ring_degree, options.wire, predictor});
  plan.candidates();
  if (flags.trace) {
    write_file("--trace", *flags.trace, plan.trace());
  }
  if (flags.svg) {
    write_file("--svg", *flags.svg, plan.svg());
  }
  if (flags.save_topology) {
    write_file("--save-topology", *flags.save_topology, topology.to_json());
  }
  return {topology, std::move(outline), predictor, plan, plan.warning()};
}

}  // namespace

void show_plan(const PlanFlags& flags) {
  const auto [topology, outline, predictor, plan, warning] = work_out(flags);
  const LayerShape& shape = outline.shape;
  double density = outline.mask.mask ? outline.mask.mask->density() : 1.0;
  std::vector<std::string> notes = topology.notes();
  if (predictor) {
    density = std::midpoint(predictor->density().least(), predictor->density().most());
    notes.emplace_back("The prediction is not timed, and demand is taken to fetch all keys.");
  }
  if (flags.top_p) {
    notes.emplace_back("The density is a guess: what top-p keeps depends on the activations.");
  }
  // Refusing it would break released command lines.
  if (flags.layer.seed != 0 && !outline.mask.uses_seed) {
    notes.emplace_back("--seed has no effect, since the mask is not random.");
  }
  if (flags.layer.json) {
    Json report = {{"workload", outline.name},
                   {"batch", shape.batch},
                   {"tokens", shape.tokens},
                   {"text_tokens", shape.text_tokens},
                   {"heads", shape.heads},
                   {"head_dim", shape.head_dim},
                   {"type", to_string(shape.type)},
                   {"mask", outline.mask.description},
                   {"density", density},
                   {"placement", flags.placement},
                   {"transport", flags.layer.transport},
                   {"wire", flags.layer.wire.value_or("lossless")},
                   {"topology", topology.describe()},
                   {"ranks", topology.ranks()},
                   {"nodes", topology.nodes()},
                   {"notes", notes}};
    report.update(to_json(plan.chosen()));
    report["reason"] = plan.reason();
    report["warning"] = warning ? Json(*warning) : Json();
    std::ranges::transform(plan.candidates(), std::back_inserter(report["candidates"]), to_json);
    fmt::print("{}\n", report.dump(2, ' ', false, Json::error_handler_t::replace));
    return;
  }
  print_field("workload", fmt::format("{}: batch {}, {} + {} text tokens, {} heads of {}, {}",
                                      outline.name, shape.batch, shape.tokens, shape.text_tokens,
                                      shape.heads, shape.head_dim, to_string(shape.type)));
  print_field("mask", fmt::format("{}; density {:.3f}", outline.mask.description, density));
  print_field("engine",
              fmt::format("placement {}, transport {}{}", flags.placement, flags.layer.transport,
                          flags.layer.wire ? ", wire " + *flags.layer.wire : ""));
  print_field("machine", topology.describe());
  for (const std::string& note : notes) {
    print_field("note", note);
  }
  print_table(plan);
  print_field("choice", plan.reason() + " All times are simulated.");
  if (warning) {
    print_field("warning", *warning);
  }
}

}  // namespace seqweave::cli
