#include "kernels/gpu/launch.hpp"

#include <algorithm>
#include <numbers>

#include "base/fail.hpp"
#include "device/cuda/queue.hpp"
#include "kernels/gpu/schedule.hpp"
#include "kernels/gpu/select.hpp"

namespace seqweave::kernels::gpu {
namespace {

using device::cuda::check;
using device::cuda::stream_of;

/// Loads the code, and fits the figures to the current device.
std::vector<Variant> load(std::span<const Variant> variants) {
  const char* const action = "loading the attention kernel";
  std::vector<Variant> loaded(variants.begin(), variants.end());
  for (Variant& variant : loaded) {
    check(cudaFuncSetAttribute(variant.entry, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               variant.shared_bytes),
          action);
    int resident = 0;
    check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, variant.entry, variant.threads,
                                                        variant.shared_bytes),
          action);
    if (resident < variant.blocks_per_processor) {
      // A block that is alone has no other to hide its softmax. The factor is a guess.
      constexpr double kSpeedAlone = 0.75;
      variant.speed *= resident > 1 ? 1 : kSpeedAlone;
      variant.blocks_per_processor = std::max(resident, 1);
    }
  }
  check(load_select_kernel(), action);
  return loaded;
}

/// Where the parts of split tiles meet, and where key lists are written under a dynamic mask. An
/// area for each launch would cost megabytes for each head of every cached plan.
class Area {
 public:
  Area(std::span<const Variant> variants, device::Context& context) {
    const auto queue = context.make_queue();
    processors_ = queue->processors();
    std::size_t most_fragments = 0;
    std::size_t most_floats = 0;
    for (const Variant& variant : variants) {
      const std::size_t fragments = kSlotsPerBlock * processors_ * variant.blocks_per_processor *
                                    (variant.tile_rows / kFragmentRows);
      most_fragments = std::max(most_fragments, fragments);
      most_floats = std::max(most_floats, fragments * partial_floats(variant.channels));
    }
    partials_ = context.allocate(most_floats * sizeof(float));
    arrivals_ =
        context.upload(std::vector<std::byte>(most_fragments * sizeof(std::uint32_t)), *queue);
    queue->synchronize();
  }

  int processors() const { return processors_; }

  void describe(Problem& problem) const {
    problem.partials = reinterpret_cast<float*>(partials_.get());
    problem.arrivals = reinterpret_cast<std::uint32_t*>(arrivals_.get());
  }

  /// Made at first use.
  std::span<KeyRun> lists(device::Context& context) {
    constexpr std::size_t kRunsPerProcessor = 32768;
    const std::size_t runs = kRunsPerProcessor * std::max(processors_, 16);
    if (!lists_) {
      lists_ = context.allocate(runs * sizeof(KeyRun));
    }
    return {reinterpret_cast<KeyRun*>(lists_.get()), runs};
  }

 private:
  int processors_ = 0;
  device::Memory lists_;
  device::Memory partials_;
  device::Memory arrivals_;
};

/// Gives each tile room for all its runs among `capacity`, and returns the tile at which each
/// batch that fits ends.
std::vector<int> lay_out_lists(std::vector<Tile>& tiles, std::int64_t capacity,
                               std::vector<Candidates>& candidates) {
  std::vector<int> batch_ends;
  std::int64_t used = 0;
  for (Tile& tile : tiles) {
    const std::int32_t runs = tile.queries.keys_end - tile.queries.keys_begin;
    if (runs > capacity) {
      fail("a block of queries has {} runs of keys to choose from; expected at most {}", runs,
           capacity);
    }
    if (used + runs > capacity) {
      batch_ends.push_back(static_cast<int>(candidates.size()));
      used = 0;
    }
    candidates.push_back({tile.queries.keys_begin, tile.queries.keys_end});
    tile.queries.keys_begin = static_cast<std::int32_t>(used);
    used += runs;
  }
  batch_ends.push_back(static_cast<int>(tiles.size()));
  return batch_ends;
}

class Launch final : public AttentionLaunch {
 public:
  Launch(const AttentionWork& work, Schedule schedule, std::shared_ptr<Binder> binder,
         std::shared_ptr<Area> area, device::Context& context, int processors,
         device::Tables& tables)
      : variant_(schedule.variant),
        binder_(std::move(binder)),
        processors_(processors),
        area_(std::move(area)) {
    problem_.tile_count = static_cast<int>(schedule.tiles.size());
    problem_.head_dim = work.head_dim;
    batch_ends_ = {problem_.tile_count};
    if (std::ranges::any_of(work.queries,
                            [](const QueryRun& run) { return run.mask_row != kNone; })) {
      lists_ = area_->lists(context);
      std::vector<Candidates> candidates;
      batch_ends_ = lay_out_lists(schedule.tiles, std::ssize(lists_), candidates);
      candidates_ = tables.add(candidates);
    }
    area_->describe(problem_);
    tiles_ = tables.add(schedule.tiles);
    keys_ = tables.add(work.keys);
    tiles_claimed_ = tables.add(std::vector<std::uint32_t>(1));
  }

  void run(const AttentionTensors& tensors, device::Queue& queue) override {
    if (problem_.tile_count == 0) {
      return;
    }
    int begin = 0;
    for (const int end : batch_ends_) {
      Problem batch = problem(tensors);
      batch.tiles += begin;
      batch.tile_count = end - begin;
      if (candidates_.size() > 0) {
        select_keys(batch, begin, queue);
      }
      launch(binder_->bind(tensors, batch), batch.tile_count, queue);
      begin = end;
    }
  }

 private:
  Problem problem(const AttentionTensors& tensors) const {
    Problem result = problem_;
    result.tiles = tiles_.data();
    result.keys = keys_.data();
    result.tiles_claimed = tiles_claimed_.data();
    result.scale = tensors.scale;
    result.scale_log2 = static_cast<float>(tensors.scale * std::numbers::log2e);
    result.states = tensors.states;
    result.valid = tensors.valid;
    for (std::size_t set = 0; set < kTensorSets; ++set) {
      result.outputs[set] = strided_rows(tensors.sets[set].output);
      result.lses[set] = strided_rows(tensors.sets[set].lse);
    }
    return result;
  }

  void select_keys(Problem& batch, int first_tile, device::Queue& queue) const {
    const Selection selection = {tiles_.data() + first_tile,
                                 candidates_.data() + first_tile,
                                 batch.tile_count,
                                 variant_.step_pieces,
                                 batch.keys,
                                 batch.valid,
                                 lists_.data()};
    check(launch_select(selection, stream_of(queue)), "launching the kernel that lists kept keys");
    batch.keys = lists_.data();
  }

  void launch(void* parameter, int tiles, device::Queue& queue) const {
    const int processors = std::clamp(processors_, 1, queue.processors());
    const int blocks = std::min(tiles, processors * variant_.blocks_per_processor);
    check(cudaLaunchKernel(variant_.entry, dim3(blocks), dim3(variant_.threads), &parameter,
                           variant_.shared_bytes, stream_of(queue)),
          "launching the attention kernel");
  }

  Variant variant_;
  std::shared_ptr<Binder> binder_;
  int processors_;
  std::shared_ptr<Area> area_;
  std::vector<int> batch_ends_;
  device::Table<Candidates> candidates_;  ///< Empty without a dynamic mask.
  std::span<KeyRun> lists_;
  device::Table<Tile> tiles_;
  device::Table<KeyRun> keys_;
  device::Table<std::uint32_t> tiles_claimed_;
  Problem problem_;
};

class Kernel final : public AttentionKernel {
 public:
  Kernel(std::string name, std::span<const Variant> variants, std::shared_ptr<Binder> binder,
         device::Context& context)
      : name_(std::move(name)),
        variants_(load(variants)),
        binder_(std::move(binder)),
        context_(&context),
        area_(std::make_shared<Area>(variants_, context)) {}

  std::string name() const override { return name_; }

  std::unique_ptr<AttentionLaunch> prepare(const AttentionWork& work, int processors,
                                           device::Tables& tables) const override {
    // The area holds the parts for the context's own processors. More still get tiles to claim.
    Schedule schedule =
        make_schedule(work, variants_, std::clamp(processors, 1, area_->processors()));
    return std::make_unique<Launch>(work, std::move(schedule), binder_, area_, *context_,
                                    processors, tables);
  }

 private:
  std::string name_;
  std::vector<Variant> variants_;
  std::shared_ptr<Binder> binder_;
  device::Context* context_;
  std::shared_ptr<Area> area_;
};

}  // namespace

StridedRows strided_rows(const Tensor& tensor) {
  const auto stride_bytes = [&](std::size_t axis) {
    return tensor.shape[axis] > 1 ? tensor.strides[axis] * element_bytes(tensor.type) : 0;
  };
  return {static_cast<std::byte*>(tensor.data), stride_bytes(0), stride_bytes(1), stride_bytes(2)};
}

std::unique_ptr<AttentionKernel> make_kernel(std::string name, std::span<const Variant> variants,
                                             std::shared_ptr<Binder> binder,
                                             device::Context& context) {
  return std::make_unique<Kernel>(std::move(name), variants, std::move(binder), context);
}

}  // namespace seqweave::kernels::gpu
