#include "cli/ranks.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <numeric>

#include "base/threads.hpp"
#include "device/context.hpp"

namespace seqweave::cli {
namespace {

using Clock = std::chrono::steady_clock;
using Indices = std::span<const std::int32_t>;

/// One rank's tensors on its device.
class Shards {
 public:
  explicit Shards(Device device) : context_(device::open_context(device)) {
    const device::Guard active = context_->activate();
    queue_ = context_->make_queue();
  }

  Operands upload(const Sequence& sequence, Indices tokens) {
    const device::Guard active = context_->activate();
    Operands operands = {upload(sequence.query, tokens), upload(sequence.key, tokens),
                         upload(sequence.value, tokens)};
    if (sequence.valid) {
      operands.valid = upload(*sequence.valid, tokens);
    }
    const HostTensor poison(operands.query.type, operands.query.shape);
    std::ranges::fill(poison.bytes(), std::byte{0xFF});
    operands.output = upload(poison);
    return operands;
  }

  void download(const Tensor& output, Indices tokens, const HostTensor& whole) {
    const device::Guard active = context_->activate();
    const HostTensor part(output.type, output.shape);
    copy({part.bytes().data(), static_cast<std::byte*>(output.data), part.bytes().size()});
    for (std::int64_t batch = 0; batch < output.batch(); ++batch) {
      for (std::int64_t row = 0; row < output.tokens(); ++row) {
        std::ranges::copy(part.token(batch, row), whole.token(batch, tokens[row]).begin());
      }
    }
  }

  void synchronize() {
    const device::Guard active = context_->activate();
    queue_->synchronize();
  }

  void* stream() const { return queue_->stream(); }
  const std::string& device_name() const { return context_->properties().name; }

 private:
  Tensor upload(const HostTensor& whole, Indices tokens) {
    const Tensor& view = whole.view();
    const HostTensor part(view.type,
                          {view.batch(), std::ssize(tokens), view.heads(), view.channels()});
    for (std::int64_t batch = 0; batch < view.batch(); ++batch) {
      for (std::int64_t row = 0; row < std::ssize(tokens); ++row) {
        std::ranges::copy(whole.token(batch, tokens[row]), part.token(batch, row).begin());
      }
    }
    return upload(part);
  }

  Tensor upload(const HostTensor& part) {
    std::byte* data = memories_.emplace_back(context_->allocate(part.bytes().size())).get();
    copy({data, part.bytes().data(), part.bytes().size()});
    return Tensor::packed(data, part.view().type, context_->properties().device, part.view().shape);
  }

  void copy(device::ByteCopy bytes) {
    queue_->copy({&bytes, 1});
    queue_->synchronize();
  }

  std::unique_ptr<device::Context> context_;
  std::unique_ptr<device::Queue> queue_;
  std::vector<device::Memory> memories_;
};

struct RankData {
  Shards shards;
  Operands video;
  Operands text;
};

}  // namespace

Outcome run_ranks(std::vector<Group>& groups, const Workload& workload, const RunOptions& options,
                  Progress& progress) {
  const int ranks = static_cast<int>(groups.size());
  const Tensor& query = workload.video.query.view();
  const Placement placement = Placement::contiguous(query.tokens(), ranks, workload.mask.mask);
  std::vector<std::int32_t> text_tokens(workload.text ? workload.text->query.view().tokens() : 0);
  std::iota(text_tokens.begin(), text_tokens.end(), 0);

  progress.begin("sharding the tensors");
  std::vector<std::unique_ptr<RankData>> data(ranks);
  run_on_threads(ranks, [&](int rank) {
    data[rank] = std::make_unique<RankData>(RankData{Shards(groups[rank].device())});
    data[rank]->video = data[rank]->shards.upload(workload.video, placement.indices(rank));
    if (workload.text) {
      data[rank]->text = data[rank]->shards.upload(*workload.text, text_tokens);
    }
  });

  const auto call = [&](int rank) {
    const GroupAttentionOptions settings = {
        {workload.mask.mask, std::nullopt, data[rank]->shards.stream()},
        placement,
        options.strategy,
        true,
        options.ulysses_degree,
        options.ring_degree,
        options.wire};
    if (workload.text) {
      groups[rank].joint_attention(data[rank]->video, data[rank]->text, settings);
    } else {
      groups[rank].attention(data[rank]->video, settings);
    }
    data[rank]->shards.synchronize();
  };
  const auto timed_call = [&] {
    std::vector<Clock::time_point> starts(ranks);
    std::vector<Clock::time_point> ends(ranks);
    run_on_threads(ranks, [&](int rank) {
      starts[rank] = Clock::now();
      call(rank);
      ends[rank] = Clock::now();
    });
    // No rank gets past the start of a call before the last has made it.
    return std::chrono::duration<double>(std::ranges::max(ends) - std::ranges::max(starts)).count();
  };
  Outcome outcome = {HostTensor(query.type, query.shape), placement};
  progress.begin("first call");
  outcome.first_seconds = timed_call();
  for (int repeat = 1; repeat <= options.repeats; ++repeat) {
    progress.begin(fmt::format("timed call {} of {}, about {:.3g} s each", repeat, options.repeats,
                               repeat == 1 ? outcome.first_seconds : outcome.seconds.back()));
    outcome.seconds.push_back(timed_call());
  }

  progress.begin("gathering the output");
  for (int rank = 0; rank < ranks; ++rank) {
    outcome.stats.push_back(groups[rank].stats());
    if (workload.text) {
      outcome.text_outputs.emplace_back(query.type, workload.text->query.view().shape);
    }
  }
  run_on_threads(ranks, [&](int rank) {
    data[rank]->shards.download(data[rank]->video.output, placement.indices(rank), outcome.output);
    if (workload.text) {
      data[rank]->shards.download(data[rank]->text.output, text_tokens, outcome.text_outputs[rank]);
    }
  });
  outcome.device_name = data.front()->shards.device_name();
  return outcome;
}

}  // namespace seqweave::cli
