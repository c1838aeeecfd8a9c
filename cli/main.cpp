#include <CLI/CLI.hpp>
#include <cstdio>
#include <cstdlib>

#include "base/limits.hpp"
#include "cli/doctor.hpp"
#include "cli/plan.hpp"
#include "cli/presets.hpp"
#include "cli/run.hpp"

namespace seqweave::cli {
namespace {

constexpr int kFailedCheck = 1;
constexpr int kFailure = 2;

CLI::Option* add_list(CLI::App& command, const char* name, std::vector<std::int64_t>& values,
                      const char* form, const char* help) {
  return command.add_option(name, values, help)->delimiter(',')->type_name(form);
}

/// Returns the flags that a file of tensors would contradict.
std::vector<CLI::Option*> add_shape_flags(CLI::App& group, RunOptions& options) {
  const CLI::Range count(std::int64_t{1}, kMaxPlanes);
  std::vector flags = {
      group.add_option("--model", options.model, "Take the shapes of this model's layers")
          ->check(CLI::IsMember(preset_names())),
      group.add_option("--batch", options.batch, "Instead of 1")->check(count),
      group.add_option("--heads", options.heads, "Instead of the model's")->check(count),
      group.add_option("--head-dim", options.head_dim, "Instead of the model's")
          ->check(CLI::Range(std::int64_t{8}, kMaxHeadDim)),
      group.add_option("--text-tokens", options.text_tokens, "Instead of the model's")
          ->check(CLI::Range(std::int64_t{0}, kMaxTokens)),
      group.add_option("--type", options.type, "Instead of bfloat16")
          ->check(CLI::IsMember({"bfloat16", "float16", "float32"}))};
  add_list(group, "--grid", options.grid, "T,H,W", "The grid of tokens, instead of the model's")
      ->expected(3);
  return flags;
}

void add_tensor_flags(CLI::App& command, RunOptions& options) {
  CLI::App& group = *command.add_option_group("Tensors", "Random, unless there is an --input");
  CLI::Option* input = group.add_option(
      "--input", options.input,
      "A safetensors file with q, k and v, [batch, tokens, heads, head_dim]; it may also have "
      "key_valid, text_q, text_k, text_v, text_valid and mask");
  input->type_name("FILE");
  for (CLI::Option* made_up : add_shape_flags(group, options)) {
    made_up->excludes(input);
  }
  group.add_option("--seed", options.seed, "For random tensors and masks, and the rows to check");
  group.add_option("--output", options.output, "Write out and text_out to this safetensors file")
      ->type_name("FILE");
}

CLI::App& add_mask_flags(CLI::App& command, RunOptions& options) {
  CLI::App& group = *command.add_option_group("Mask");
  group.add_option("--mask", options.mask, "By default, what the other flags or the model imply")
      ->check(CLI::IsMember({"dense", "sliding-tile", "random", "input"}));
  CLI::Option* windows = group.add_option(
      "--windows", options.windows, "sliding-tile: a JSON file of \"step_layer_head\": [t, h, w]");
  windows->type_name("FILE");
  group.add_option("--step", options.step, "The step to take from that file")->needs(windows);
  group.add_option("--layer", options.layer, "The layer to take from that file")->needs(windows);
  add_list(group, "--window", options.window, "T,H,W", "sliding-tile: one window for all heads")
      ->expected(3)
      ->excludes(windows);
  add_list(group, "--tile", options.tile, "T,H,W", "sliding-tile: the tile, 6,8,8 by default")
      ->expected(3);
  group
      .add_option("--density", options.density, "random: the share of blocks kept, 0.25 by default")
      ->check(CLI::Range(0.0, 1.0));
  add_list(group, "--block-size", options.block_size, "Q[,KV]", "Masks of blocks: 128 by default")
      ->expected(1, 2);
  return group;
}

void add_predictor_flags(CLI::App& group, CLI::Option* seed, PlanFlags& flags) {
  std::vector<CLI::Option*> others = group.get_options([&](const CLI::Option* flag) {
    return flag != group.get_help_ptr() && !flag->check_lname("block-size");
  });
  others.push_back(seed);
  CLI::Option* top_k =
      group.add_option("--top-k", flags.top_k, "A dynamic mask that keeps this share of blocks");
  CLI::Option* top_p =
      group.add_option("--top-p", flags.top_p, "A dynamic mask that keeps this share of the mass");
  top_k->type_name("DENSITY")->excludes(top_p->type_name("P"));
  for (CLI::Option* other : others) {
    other->excludes(top_k, top_p);
  }
}

void add_strategy_flags(CLI::App& group, RunOptions& options) {
  group.add_option("--strategy", options.strategy,
                   "auto, ring, ulysses, demand, hybrid, usp, topology or torus");
  group.add_option("--ulysses-degree", options.ulysses_degree,
                   "usp, topology, torus: ranks that exchange heads");
  group.add_option("--ring-degree", options.ring_degree,
                   "usp, topology, torus: ranks that pass keys on");
  group.add_option("--transport", options.transport,
                   "auto, shm, ipc or staged; for plan, nccl or nvshmem too");
  group.add_option("--wire", options.wire, "Send Q, K and V at half the size, and lose precision")
      ->check(CLI::IsMember({"fp8"}));
}

void add_engine_flags(CLI::App& command, RunOptions& options) {
  CLI::App& group = *command.add_option_group("Engine");
  group.option_defaults()->always_capture_default();
  group.add_option("--device", options.device, "auto takes GPUs if there are any")
      ->check(CLI::IsMember({"auto", "cuda", "cpu"}));
  group
      .add_option("--ranks", options.ranks,
                  "One for each GPU, or 2 on the CPU, by default; more ranks divide the GPUs")
      ->check(CLI::Range(1, kMaxRanks));
  add_strategy_flags(group, options);
  group.add_option("--kernel", options.kernel, "auto, sm90, sm80 or cpu");
  group.add_option("--timeout", options.timeout_seconds, "Seconds that a rank waits for another");
  group.add_option("--repeats", options.repeats, "Timed calls, after one that plans")
      ->check(CLI::Range(1, 100000));
  group.add_option("--check-rows", options.check_rows, "Rows to compare with fp64")
      ->check(CLI::Range(1, 1 << 24));
}

CLI::App& add_plan_command(CLI::App& app, PlanFlags& flags) {
  CLI::App& command =
      *app.add_subcommand("plan", "Simulate every strategy for a model on a machine, with no GPU");
  CLI::App& layer = *command.add_option_group("Layer", "That of hunyuan-sta by default");
  add_shape_flags(layer, flags.layer);
  CLI::Option* seed = layer.add_option("--seed", flags.layer.seed, "For random masks");
  add_predictor_flags(add_mask_flags(command, flags.layer), seed, flags);

  CLI::App& machine = *command.add_option_group("Machine");
  machine.add_option(
      "--topology", flags.topology,
      "pcie4, pcie5, nvswitch, p4de, detect, or a file (- for standard input) with "
      "JSON or the output of nvidia-smi topo; by default this machine's GPUs, or else "
      "a preset");
  machine.add_option("--gpus", flags.gpus, "In each node of a preset; 8 by default");
  machine.add_option("--nodes", flags.nodes, "Of a preset or of nvidia-smi's output; 1 by default");
  machine.add_option("--card", flags.card, "a100, h100, h100-pcie, l40s, rtx4090 or rtx5090");

  CLI::App& engine = *command.add_option_group("Engine");
  engine.option_defaults()->always_capture_default();
  add_strategy_flags(engine, flags.layer);
  engine.add_option("--placement", flags.placement,
                    "contiguous, placed (searched for this mask), or a saved placement's file");

  CLI::App& files = *command.add_option_group("Files to write");
  files.add_option("--trace", flags.trace, "The timeline, for Perfetto")->type_name("FILE");
  files.add_option("--svg", flags.svg, "A picture of the timeline, the traffic and the mask")
      ->type_name("FILE");
  files.add_option("--save-topology", flags.save_topology, "The topology, as JSON to edit")
      ->type_name("FILE");
  command.add_flag("--json", flags.layer.json, "Print the report as JSON");
  return command;
}

CLI::App& add_doctor_command(CLI::App& app, DoctorFlags& flags) {
  CLI::App& command =
      *app.add_subcommand("doctor", "Check this machine, and calibrate auto for it");
  command.add_option("--device", flags.device, "auto takes GPUs if there are any")
      ->check(CLI::IsMember({"auto", "cuda", "cpu"}));
  command.add_option("--timeout", flags.timeout_seconds, "Seconds to wait for each transport")
      ->capture_default_str()
      ->check(CLI::Range(0.001, 86400.0));
  command.add_flag("--json", flags.json, "Print the report as JSON");
  // An empty group keeps these out of the help.
  CLI::Option* twin = command.add_option("--twin-rank", flags.twin_rank)->group("");
  twin->check(CLI::Range(0, 1));
  command.add_option("--twin-transport", flags.twin_transport)->group("")->needs(twin);
  return command;
}

int parse_and_run(int count, char** arguments) {
  CLI::App app("Sequence-parallel block-sparse attention", "seqweave");
  app.set_version_flag("--version", SEQWEAVE_VERSION);
  app.require_subcommand(1);
  RunOptions options;
  CLI::App& command = *app.add_subcommand("run", "Run one attention layer, check it and time it");
  add_tensor_flags(command, options);
  add_mask_flags(command, options);
  add_engine_flags(command, options);
  command.add_flag("--json", options.json, "Print the report as JSON");
  PlanFlags plan_flags;
  const CLI::App& plan_command = add_plan_command(app, plan_flags);
  DoctorFlags doctor_flags;
  const CLI::App& doctor_command = add_doctor_command(app, doctor_flags);
  try {
    app.parse(count, arguments);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kFailure;
  }
  if (plan_command.parsed()) {
    show_plan(plan_flags);
    return 0;
  }
  // Ranks that share a GPU have more streams than the default 8 hardware queues.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
  const bool passed = doctor_command.parsed() ? run_doctor(doctor_flags) : run(options);
  return passed ? 0 : kFailedCheck;
}

}  // namespace
}  // namespace seqweave::cli

int main(int count, char** arguments) {
  try {
    return seqweave::cli::parse_and_run(count, arguments);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "seqweave: %s\n", error.what());
    return seqweave::cli::kFailure;
  }
}
