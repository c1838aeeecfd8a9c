#include "cli/trial.hpp"

#include <fmt/format.h>
#include <glob.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>

#include "base/fail.hpp"
#include "cli/check.hpp"
#include "cli/twins.hpp"
#include "device/context.hpp"
#include "runtime/introductions.hpp"
#include "transport/shm_folder.hpp"

namespace seqweave::cli {
namespace {

/// A ring with a nearly empty mask is all transfers, and its answer depends on them.
RunOptions trial_options(std::int64_t ranks, Device device) {
  const bool gpu = device.kind == DeviceKind::Cuda;
  return {.grid = {ranks, gpu ? 64 : 16, 128},
          .heads = gpu ? 16 : 2,
          .head_dim = 128,
          .text_tokens = 0,
          .density = 0.03 / static_cast<double>(ranks),
          .strategy = "ring"};
}

/// Processes take turns on a GPU, and NCCL moves only a little in each turn.
RunOptions twin_options(Device device) {
  RunOptions options = trial_options(2, device);
  options.heads = 2;
  options.repeats = 3;
  return options;
}

nlohmann::ordered_json judge(const Workload& workload, const Outcome& outcome,
                             const RunOptions& options, bool shared_device, bool processes) {
  std::int64_t bytes = 0;
  for (const Stats& stats : outcome.stats) {
    bytes += stats.bytes_received;
  }
  return {{"transport", outcome.stats.front().transport},
          {"ranks", outcome.stats.size()},
          {"processes", processes},
          {"shared_device", shared_device},
          {"bytes_moved", bytes},
          {"gb_per_s", static_cast<double>(bytes) / std::ranges::min(outcome.seconds) / 1e9},
          {"passed", check_outcome(workload, outcome, options).passed()}};
}

/// This process's, except for whatever could take NCCL or NVSHMEM off the loopback interface.
std::vector<std::string> twin_environment(int rank, const std::string& library_folder) {
  std::vector<std::string> entries = {
      // NCCL takes ranks with different host ids for different machines, so they can share a GPU.
      fmt::format("NCCL_HOSTID=doctor{}", rank),
      "NCCL_SOCKET_IFNAME=lo",
      "NCCL_NET=Socket",
      "NCCL_NET_PLUGIN=none",
      "NCCL_IB_DISABLE=1",
      "NCCL_RAS_ENABLE=0",
      "NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME=lo",
      "NVSHMEM_REMOTE_TRANSPORT=none",
      "NVSHMEM_DISABLE_NCCL=1"};
  std::string folders = library_folder;
  for (char** next = environ; *next != nullptr; ++next) {
    const std::string_view entry = *next;
    const std::string_view name = entry.substr(0, entry.find('='));
    if (name == "LD_LIBRARY_PATH") {
      folders += fmt::format("{}{}", folders.empty() ? "" : ":", entry.substr(name.size() + 1));
    } else if (name.ends_with("_DEBUG") ||
               !(name.starts_with("NCCL_") || name.starts_with("NVSHMEM_"))) {
      entries.emplace_back(entry);
    }
  }
  if (!folders.empty()) {
    entries.push_back("LD_LIBRARY_PATH=" + folders);
  }
  return entries;
}

/// It stays if the ranks end while NVSHMEM starts.
std::string nvshmem_file() { return std::string(transport::kNvshmemSharingFiles) + "0"; }

/// Those ranks also share CUDA events, for which the driver keeps files.
void remove_event_files(int process) {
  glob_t matches{};
  glob(fmt::format("/dev/shm/cuda.shm.*.{:x}.*", process).c_str(), 0, nullptr, &matches);
  for (const char* const path : std::span(matches.gl_pathv, matches.gl_pathc)) {
    unlink(path);
  }
  globfree(&matches);
}

/// Runs this rank's half of the tokens, and gathers both ranks' results.
Outcome run_half(Group& group, const Bootstrap& bootstrap, const Workload& workload,
                 const RunOptions& options) {
  const auto context = device::open_context(group.device());
  const device::Guard active = context->activate();
  const auto queue = context->make_queue();
  const Tensor& whole = workload.video.query.view();
  Outcome outcome = {HostTensor(whole.type, whole.shape), Placement::contiguous(whole.tokens(), 2)};
  const std::size_t bytes = outcome.output.bytes().size() / 2;
  const auto half = [&](const HostTensor& tensor) {
    return tensor.bytes().subspan(group.rank() * bytes, bytes);
  };
  std::vector<device::Memory> memories;
  const auto upload = [&](const HostTensor& tensor) {
    return Tensor::packed(memories.emplace_back(context->upload(half(tensor), *queue)).get(),
                          whole.type, group.device(),
                          {1, whole.tokens() / 2, whole.heads(), whole.channels()});
  };
  // Rows that no call writes are then NaN.
  std::ranges::fill(outcome.output.bytes(), std::byte{0xFF});
  const Operands operands = {upload(workload.video.query), upload(workload.video.key),
                             upload(workload.video.value), upload(outcome.output)};
  const GroupAttentionOptions settings = {
      {workload.mask.mask, std::nullopt, queue->stream()}, std::nullopt, options.strategy};
  for (int repeat = 0; repeat <= options.repeats; ++repeat) {
    const auto start = std::chrono::steady_clock::now();
    group.attention(operands, settings);
    queue->synchronize();
    const std::chrono::duration<double> own = std::chrono::steady_clock::now() - start;
    outcome.seconds.push_back(std::ranges::max(runtime::all_gather(bootstrap, own.count())));
  }

  const device::ByteCopy download = {half(outcome.output).data(), memories.back().get(), bytes};
  queue->copy({&download, 1});
  queue->synchronize();
  std::ranges::copy(bootstrap.all_gather(half(outcome.output)), outcome.output.bytes().begin());
  const Stats stats = group.stats();
  for (const std::int64_t received : runtime::all_gather(bootstrap, stats.bytes_received)) {
    outcome.stats.push_back({.transport = stats.transport, .bytes_received = received});
  }
  return outcome;
}

}  // namespace

nlohmann::ordered_json try_on_threads(std::vector<Group>& groups, Progress& progress) {
  const RunOptions options = trial_options(std::ssize(groups), groups.front().device());
  const Workload workload = make_workload(options, "small");
  return judge(workload, run_ranks(groups, workload, options, progress), options,
               groups.front().device() == groups.back().device(), false);
}

nlohmann::ordered_json try_on_processes(const DoctorFlags& flags,
                                        const std::string& library_folder) {
  const auto tidy_up = [file_is_ours = access(nvshmem_file().c_str(), F_OK) != 0,
                        &flags](int process) {
    if (flags.twin_transport == "nvshmem") {
      remove_event_files(process);
      if (file_is_ours) {
        unlink(nvshmem_file().c_str());
      }
    }
  };
  const auto command = [&](int rank) {
    return Command{{"/proc/self/exe", "doctor", "--device", flags.device, "--timeout",
                    std::to_string(flags.timeout_seconds), "--twin-transport", flags.twin_transport,
                    "--twin-rank", std::to_string(rank)},
                   twin_environment(rank, library_folder),
                   tidy_up};
  };
  const std::string output = run_twins({command(0), command(1)}, flags.timeout_seconds);
  // The libraries print there too.
  const std::size_t start = std::min(output.rfind("{\"transport\""), output.size());
  auto entry = nlohmann::ordered_json::parse(output.substr(start, output.find('\n', start) - start),
                                             nullptr, false);
  if (!entry.is_object()) {
    fail<GroupError>("rank 0 ended without a report");
  }
  return entry;
}

void take_part_in_trial(const DoctorFlags& flags) {
  const Bootstrap bootstrap = twin_bootstrap(flags.twin_rank.value());
  const Device device = flags.device == "cuda" ? Device{DeviceKind::Cuda, 0} : Device{};
  const RunOptions options = twin_options(device);
  const Workload workload = make_workload(options, "small");
  const bool network = flags.twin_transport == "nccl" || flags.twin_transport == "nvshmem";
  Group group(bootstrap, device,
              {.transport = flags.twin_transport,
               .timeout_seconds = flags.timeout_seconds,
               .node = network ? bootstrap.rank : 0});
  const Outcome outcome = run_half(group, bootstrap, workload, options);
  group.close();
  if (bootstrap.rank == 0) {
    fmt::print("\n{}\n", judge(workload, outcome, options, true, true).dump());
  }
}

}  // namespace seqweave::cli
