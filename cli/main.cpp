#include <CLI/CLI.hpp>
#include <cstdio>
#include <cstdlib>

#include "base/limits.hpp"
#include "cli/presets.hpp"
#include "cli/run.hpp"

namespace seqweave::cli {
namespace {

constexpr int kWrongAnswer = 1;
constexpr int kFailure = 2;

CLI::Option* add_list(CLI::App& command, const char* name, std::vector<std::int64_t>& values,
                      const char* form, const char* help) {
  return command.add_option(name, values, help)->delimiter(',')->type_name(form);
}

void add_tensor_flags(CLI::App& command, RunOptions& options) {
  CLI::App& group = *command.add_option_group("Tensors");
  CLI::Option* input = group.add_option(
      "--input", options.input,
      "A safetensors file with q, k and v, [batch, tokens, heads, head_dim]; it may also have "
      "key_valid, text_q, text_k, text_v, text_valid and mask");
  input->type_name("FILE");
  const CLI::Range count(std::int64_t{1}, kMaxPlanes);
  for (CLI::Option* made_up :
       {group.add_option("--model", options.model, "Random tensors with a model's shapes")
            ->check(CLI::IsMember(preset_names())),
        group.add_option("--batch", options.batch, "Instead of 1")->check(count),
        group.add_option("--heads", options.heads, "Instead of the model's")->check(count),
        group.add_option("--head-dim", options.head_dim, "Instead of the model's")
            ->check(CLI::Range(std::int64_t{8}, kMaxHeadDim)),
        group.add_option("--text-tokens", options.text_tokens, "Instead of the model's")
            ->check(CLI::Range(std::int64_t{0}, kMaxTokens)),
        group.add_option("--type", options.type, "Instead of bfloat16")
            ->check(CLI::IsMember({"bfloat16", "float16", "float32"}))}) {
    made_up->excludes(input);
  }
  add_list(group, "--grid", options.grid, "T,H,W", "The grid of tokens, instead of the model's")
      ->expected(3);
  group.add_option("--seed", options.seed, "For random tensors and masks, and the rows to check");
  group.add_option("--output", options.output, "Write out and text_out to this safetensors file")
      ->type_name("FILE");
}

void add_mask_flags(CLI::App& command, RunOptions& options) {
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
  add_list(group, "--block-size", options.block_size, "Q[,KV]", "random, input: 128 by default")
      ->expected(1, 2);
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
  group.add_option("--strategy", options.strategy,
                   "auto, ring, ulysses, demand, hybrid, usp, topology or torus");
  group.add_option("--ulysses-degree", options.ulysses_degree,
                   "usp, topology, torus: ranks that exchange heads");
  group.add_option("--ring-degree", options.ring_degree,
                   "usp, topology, torus: ranks that pass keys on");
  group.add_option("--transport", options.transport, "auto, shm, ipc or staged");
  group.add_option("--kernel", options.kernel, "auto, sm90, sm80 or cpu");
  group.add_option("--timeout", options.timeout_seconds, "Seconds that a rank waits for another");
  group.add_option("--repeats", options.repeats, "Timed calls, after one that plans")
      ->check(CLI::Range(1, 100000));
  group.add_option("--check-rows", options.check_rows, "Rows to compare with fp64")
      ->check(CLI::Range(1, 1 << 24));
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
  try {
    app.parse(count, arguments);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kFailure;
  }
  // Ranks that share a GPU have more streams than the default 8 hardware queues.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
  return run(options) ? 0 : kWrongAnswer;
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
