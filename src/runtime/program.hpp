#pragma once

#include <memory>
#include <variant>
#include <vector>

#include "kernels/attention.hpp"
#include "kernels/prediction.hpp"
#include "kernels/wire.hpp"
#include "plan/uploads.hpp"
#include "runtime/transfers.hpp"

namespace seqweave::runtime {

using plan::Upload;

/// A lane's counter is `call * kSignalsPerCall + sequence`, with calls counted from 1.
constexpr std::uint64_t kSignalsPerCall = std::uint64_t{1} << 24U;

/// The compute lane's sequences for having started and for having written its needs. Those of
/// operations follow.
constexpr std::uint64_t kStarted = 0;
constexpr std::uint64_t kNeedsWritten = 1;
/// The send lane's last sequence: the rank's router has done its part of the call.
constexpr std::uint64_t kRouted = kSignalsPerCall - 1;
/// The one far signal of the call counter: the rank has finished the previous call.
constexpr std::uint64_t kArenaFree = 0;

/// The tensor sets of an attention launch.
constexpr int kCallerSet = 0;
constexpr int kTextSet = 1;
constexpr int kArenaSet = 2;

/// The place of one of the caller's tensors in `RowMemory::tensors`.
constexpr int tensor_index(plan::Space space) {
  return static_cast<int>(space) - static_cast<int>(plan::Space::Query);
}
static_assert(tensor_index(plan::Space::MaskRows) + 1 == kernels::kRowTensors);
static_assert(tensor_index(plan::Space::Valid) == kernels::kCodedTensors);

/// A rank's sends and receives of one batch of messages.
struct Exchange {
  std::int32_t batch;
  std::vector<Transfer> transfers;
};

/// Their values are sequences.
struct Waits {
  std::vector<Signal> near;  ///< Read from the board.
  std::vector<Signal> far;   ///< Put over the network.
};

struct Instruction {
  plan::Lane lane = plan::Lane::Compute;
  Waits waits;
  std::variant<std::vector<Transfer>, std::vector<Upload>, Exchange,
               std::unique_ptr<kernels::AttentionLaunch>, std::unique_ptr<kernels::RowLaunch>>
      work;
  std::vector<Series> series;      ///< Downloads that are part of its work.
  std::uint64_t sequence = 0;      ///< To signal afterwards; 0 if nothing waits for it.
  std::vector<int> far_listeners;  ///< The ranks that need that signal put to them.
};

/// One rank's part of a plan. It holds no address of the workspace or of a tensor, so it serves any
/// call with the same problem.
struct Program {
  Shape shape;
  bool in_place = true;  ///< Whether attention may be given the caller's tensors.
  std::vector<plan::Footprint> footprints;
  std::int64_t needs_bytes = 0;
  std::int64_t query_blocks = 0;  ///< The rank's rows of a dynamic mask.
  std::int64_t pairs = 0;         ///< Attended; 0 where only the device knows.
  std::vector<Instruction> instructions;
  std::vector<std::byte> job;  ///< A router's part, encoded; empty if the rank issues all copies.
  Waits ends;                  ///< What the compute lane waits for last.
  std::vector<int> putters;    ///< The ranks that put rows into this one's arena.
  std::int64_t bytes_put_here = 0;
  device::Table<std::int32_t> row_order;  ///< `Shard::caller_rows`.
  device::Tables tables;                  ///< A run loads them if need be.
  /// Reached when the latest run has ended. The program must live, and stay loaded, until then.
  std::shared_ptr<device::Event> last_run;

  /// Its tables and its lists, which is nearly all that it takes.
  std::int64_t host_bytes() const;
};

struct Kernels {
  std::unique_ptr<kernels::AttentionKernel> attention;
  std::unique_ptr<kernels::RowKernels> rows;
  std::unique_ptr<kernels::PredictionKernels> prediction;
  std::unique_ptr<kernels::WireKernels> wire;

  static Kernels load(std::string_view attention_kernel, device::Context& context);
};

Program compile(const Problem& problem, const plan::Plan& plan, int rank, device::Context& context,
                const Kernels& kernels, int processors);

}  // namespace seqweave::runtime
