#include "benchmarks/traffic.hpp"

#include <unistd.h>

#include <map>

#include "base/fail.hpp"
#include "base/threads.hpp"
#include "device/cuda/queue.hpp"

namespace seqweave::benchmarks {
namespace {

using device::cuda::check;

constexpr std::array kInputs = {plan::Space::Query, plan::Space::Key, plan::Space::Value};

void number_rows(std::byte* first, std::int64_t stride_bytes, std::span<const int> numbers) {
  check(cudaMemcpy2D(first, stride_bytes, numbers.data(), sizeof(int), sizeof(int), numbers.size(),
                     cudaMemcpyDefault),
        "numbering rows");
}

}  // namespace

Traffic::Traffic(device::Context& context, const BlockMask& mask, planner::Strategy strategy,
                 int ranks)
    : context_(context), members_(ranks) {
  const std::optional masks = mask;
  const Placement placement = place(std::span(&masks, 1), ranks);
  std::vector<Holding> holdings(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    holdings[rank].tokens = std::ssize(placement.indices(rank));
  }
  const Problem problem(kFlagship, holdings, mask, placement);
  const Fabric fabric = Fabric::uniform(ranks, 32, Route::Staged);
  plan_ = planner::make_plan(problem, fabric, {strategy}).plan;
  const device::Memory board =
      transport::make_host_transport(context)->allocate(runtime::Board::bytes(ranks)).memory;
  for (int rank = 0; rank < ranks; ++rank) {
    Member& member = members_[rank];
    member.membership.emplace(runtime::Board(board, rank, std::vector(ranks, getpid()), {}),
                              fabric);
    member.executor.emplace(context, *member.membership, runtime::Kernels::load("auto", context),
                            false);
    member.queue = context.make_queue();
    for (const plan::Space space : kInputs) {
      const std::int64_t tokens = holdings[rank].tokens;
      member.inputs.push_back(context.allocate(tokens * kFlagship.heads * kRowBytes));
      member.call[space] = Tensor::packed(member.inputs.back().get(), kFlagship.type, kGpu,
                                          {1, tokens, kFlagship.heads, kFlagship.head_dim});
    }
    member.program = member.executor->compile(problem, plan_, *member.queue);
    for (runtime::Instruction& instruction : member.program.instructions) {
      if (instruction.lane == plan::Lane::Compute) {
        instruction.work = std::vector<runtime::Transfer>();
      } else if (instruction.lane == plan::Lane::Receive) {
        member.last_receive = std::max(member.last_receive, instruction.sequence);
      }
    }
  }
}

std::int64_t Traffic::bytes_of(plan::Lane lane) const {
  std::int64_t bytes = 0;
  for (const plan::Operation& operation : plan_.operations) {
    if (operation.lane == lane) {
      bytes += copied_bytes(plan_.shape, std::get<plan::Copy>(operation.action));
    }
  }
  return bytes;
}

void Traffic::run() {
  ++calls_;
  run_on_threads(plan_.ranks(), [&](int rank) {
    const device::Guard active = context_.activate();
    Member& member = members_[rank];
    member.executor->run(member.program, member.call, *member.queue);
    // The call itself ends with a kernel, which waits for attention to free a multiprocessor.
    member.membership->board.await_reached(
        {rank, static_cast<int>(plan::Lane::Receive),
         calls_ * runtime::kSignalsPerCall + member.last_receive},
        "move its rows");
  });
}

void Traffic::check_rows() {
  run();
  check(cudaDeviceSynchronize(), "running the transfers");
  std::map<plan::Address, std::vector<int>> model;
  int next = 0;
  for (int rank = 0; rank < plan_.ranks(); ++rank) {
    auto& arena = model[{rank, plan::Space::Arena, 0}];
    arena.resize(plan_.footprints[rank].arena_bytes / kRowBytes);
    std::ranges::generate(arena, [&] { return ++next; });
    model[{rank, plan::Space::Staging, 0}].resize(plan_.footprints[rank].staging_bytes / kRowBytes);
    number_rows(arena_of(rank), kRowBytes, arena);
    for (const plan::Space space : kInputs) {
      const Tensor& tensor = members_[rank].call[space];
      auto& rows = model[{rank, space, 0}];
      rows.resize(tensor.tokens() * tensor.heads());
      std::ranges::generate(rows, [&] { return ++next; });
      for (std::int64_t head = 0; head < tensor.heads(); ++head) {
        number_rows(static_cast<std::byte*>(tensor.data) + head * kRowBytes,
                    tensor.heads() * kRowBytes,
                    std::span(rows).subspan(head * tensor.tokens(), tensor.tokens()));
      }
    }
  }
  check(cudaDeviceSynchronize(), "numbering rows");
  run();
  const auto row = [&](plan::Address address) {
    return model[{address.rank(), address.space(), 0}].begin() + address.offset_bytes() / kRowBytes;
  };
  for (const plan::Operation& operation : plan_.operations) {
    if (operation.lane != plan::Lane::Compute) {
      for (const plan::CopyRun& copy : std::get<plan::Copy>(operation.action).runs) {
        std::copy_n(row(copy.from), copy.rows, row(copy.to));
      }
    }
  }
  for (int rank = 0; rank < plan_.ranks(); ++rank) {
    const std::vector<int>& expected = model[{rank, plan::Space::Arena, 0}];
    std::vector<int> found(expected.size());
    check(cudaMemcpy2D(found.data(), sizeof(int), arena_of(rank), kRowBytes, sizeof(int),
                       found.size(), cudaMemcpyDefault),
          "reading rows");
    if (found != expected) {
      fail<Error>("rank {} got the wrong rows", rank);
    }
  }
}

}  // namespace seqweave::benchmarks
