#include "cli/run.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/fail.hpp"
#include "cli/check.hpp"
#include "cli/safetensors.hpp"
#include "device/context.hpp"
#include "planner/planner.hpp"

namespace seqweave::cli {
namespace {

using Json = nlohmann::ordered_json;

std::vector<Device> choose_devices(const RunOptions& options) {
  const int gpus = options.device == "cpu" ? 0 : device::cuda_device_count();
  if (gpus == 0 && options.device != "cuda") {
    return std::vector<Device>(options.ranks.value_or(2));
  }
  // With no GPU, opening the first says why there is none.
  const int count = std::max(gpus, 1);
  std::vector<Device> devices(options.ranks.value_or(count));
  for (int rank = 0; rank < std::ssize(devices); ++rank) {
    devices[rank] = {DeviceKind::Cuda, rank % count};
  }
  return devices;
}

std::string describe_setup(const std::vector<Device>& devices) {
  if (devices.front().kind == DeviceKind::Cpu) {
    return "CPU ranks";
  }
  if (std::ranges::count(devices, devices.front()) > 1) {
    return "scale model";
  }
  return devices.size() == 1 ? "single GPU" : "one GPU a rank";
}

Json summarise(const RunOptions& options, const Workload& workload,
               const std::vector<Device>& devices, Outcome& outcome, const Accuracy& accuracy) {
  const Tensor& query = workload.video.query.view();
  std::ranges::sort(outcome.seconds);
  const double seconds = outcome.seconds[outcome.seconds.size() / 2];
  std::int64_t flops = 0;
  std::int64_t bytes = 0;
  std::int64_t workspace = 0;
  for (const Stats& stats : outcome.stats) {
    flops += stats.flops;
    bytes += stats.bytes_received;
    workspace = std::max(workspace, stats.workspace_bytes);
  }
  return {{"workload", workload.name},
          {"batch", query.batch()},
          {"tokens", query.tokens()},
          {"text_tokens", workload.text ? workload.text->query.view().tokens() : 0},
          {"heads", query.heads()},
          {"head_dim", query.channels()},
          {"type", to_string(query.type)},
          {"mask", workload.mask.description},
          {"density", workload.mask.mask ? workload.mask.mask->density() : 1.0},
          {"device", outcome.device_name},
          {"setup", describe_setup(devices)},
          {"ranks", devices.size()},
          {"strategy", outcome.stats.front().strategy},
          {"transport", outcome.stats.front().transport},
          {"wire", options.wire.value_or("lossless")},
          {"kernel", outcome.stats.front().kernel},
          {"repeats", outcome.seconds.size()},
          {"seconds", seconds},
          {"fastest_seconds", outcome.seconds.front()},
          {"slowest_seconds", outcome.seconds.back()},
          {"first_call_seconds", outcome.first_seconds},
          {"flops", flops},
          {"tflops_per_second", static_cast<double>(flops) / seconds / 1e12},
          {"bytes_moved", bytes},
          {"workspace_bytes", workspace},
          {"checked_rows", accuracy.rows},
          {"error", accuracy.error},
          {"tolerance", accuracy.tolerance},
          {"non_finite", accuracy.non_finite},
          {"text_agrees", accuracy.text_agrees},
          {"passed", accuracy.passed()}};
}

void print_text(const Json& report) {
  const auto text = [&](const char* key) { return report.at(key).get<std::string>(); };
  const auto number = [&](const char* key) { return report.at(key).get<double>(); };
  fmt::print(
      "workload   {}: batch {:.0f}, {:.0f} + {:.0f} text tokens, {:.0f} heads of {:.0f}, {}\n",
      text("workload"), number("batch"), number("tokens"), number("text_tokens"), number("heads"),
      number("head_dim"), text("type"));
  fmt::print("mask       {}; density {:.3f}\n", text("mask"), number("density"));
  fmt::print("device     {}; ranks: {:.0f} ({})\n", text("device"), number("ranks"), text("setup"));
  fmt::print("engine     strategy {}, transport {}, kernel {}{}\n", text("strategy"),
             text("transport"), text("kernel"),
             text("wire") == "lossless" ? "" : ", wire " + text("wire"));
  fmt::print("time       {:.2f} ms (median of {:.0f}, {:.2f} to {:.2f}; first call {:.0f} ms)\n",
             1e3 * number("seconds"), number("repeats"), 1e3 * number("fastest_seconds"),
             1e3 * number("slowest_seconds"), 1e3 * number("first_call_seconds"));
  fmt::print("speed      {:.3g} TFLOP/s over the kept blocks\n", number("tflops_per_second"));
  fmt::print("moved      {:.1f} MB between ranks; workspace {:.1f} MB a rank\n",
             number("bytes_moved") / 1e6, number("workspace_bytes") / 1e6);
  fmt::print("error      {:.2e} against fp64 on {:.0f} rows; tolerance {:.2e}: {}\n",
             number("error"), number("checked_rows"), number("tolerance"),
             report.at("passed").get<bool>() ? "passed" : "FAILED");
  if (number("non_finite") > 0) {
    fmt::print("           {:.0f} elements of the output are NaN or infinite\n",
               number("non_finite"));
  }
  if (!report.at("text_agrees").get<bool>()) {
    fmt::print("           the ranks' text outputs differ\n");
  }
}

Json measure(const RunOptions& options) {
  planner::parse_strategy(options.strategy);
  if (options.output) {
    check_writable(*options.output);
  }
  Progress progress;
  progress.begin("starting the ranks");
  const std::vector<Device> devices = choose_devices(options);
  std::vector<Group> groups =
      Group::local(devices, {options.transport, options.kernel, options.timeout_seconds, nullptr});

  progress.begin(options.input ? "reading the tensors" : "making random tensors");
  const bool on_cpu = devices.front().kind == DeviceKind::Cpu;
  const Workload workload = make_workload(options, on_cpu ? "small" : "hunyuan-sta");
  Outcome outcome = run_ranks(groups, workload, options, progress);

  progress.begin("checking rows against fp64");
  const Accuracy accuracy = check_outcome(workload, outcome, options);
  if (options.output) {
    progress.begin("writing the output");
    NamedTensors tensors = {{"out", outcome.output}};
    if (workload.text) {
      tensors.emplace("text_out", outcome.text_outputs.front());
    }
    write_safetensors(*options.output, tensors);
  }
  return summarise(options, workload, devices, outcome, accuracy);
}

}  // namespace

bool run(const RunOptions& options) {
  const Json report = measure(options);
  if (options.json) {
    fmt::print("{}\n", report.dump(2, ' ', false, Json::error_handler_t::replace));
  } else {
    print_text(report);
  }
  return report.at("passed").get<bool>();
}

}  // namespace seqweave::cli
