#include "kernels/gpu/launch.hpp"

#include <algorithm>
#include <numbers>

#include "device/cuda/queue.hpp"
#include "kernels/gpu/schedule.hpp"
#include "kernels/gpu/select.hpp"

namespace seqweave::kernels::gpu {
namespace {

using device::cuda::check;
using device::cuda::stream_of;

/// `claimants` blocks, or clusters of them, on a queue.
class Grid {
 public:
  Grid(const Variant& variant, int claimants, const device::Queue& queue) {
    cluster_.id = cudaLaunchAttributeClusterDimension;
    cluster_.val.clusterDim = {static_cast<unsigned>(variant.cluster_blocks), 1, 1};
    config_.gridDim = dim3(claimants * variant.cluster_blocks);
    config_.blockDim = dim3(variant.threads);
    config_.dynamicSmemBytes = variant.shared_bytes;
    config_.stream = stream_of(queue);
    config_.attrs = &cluster_;
    config_.numAttrs = variant.cluster_blocks > 1 ? 1 : 0;
  }
  Grid(const Grid&) = delete;
  Grid& operator=(const Grid&) = delete;

  const cudaLaunchConfig_t* get() const { return &config_; }

 private:
  cudaLaunchAttribute cluster_{};
  cudaLaunchConfig_t config_{};
};

/// A share of a card may have multiprocessors that cannot form clusters, or refuse them altogether.
bool clusters_fill(const Variant& variant, const device::Queue& queue) {
  const int wanted = variant.claimants(queue.processors());
  int fitting = 0;
  const cudaError_t status =
      cudaOccupancyMaxActiveClusters(&fitting, variant.entry, Grid(variant, 1, queue).get());
  if (status != cudaSuccess) {
    cudaGetLastError();
    return false;
  }
  return fitting >= wanted;
}

/// Loads the code, and fits the figures to the queue's share of the current device.
std::vector<Variant> load(std::span<const Variant> variants, const device::Queue& queue) {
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
    if (variant.cluster_blocks > 1 && !clusters_fill(variant, queue)) {
      variant.cluster_blocks = 1;
    }
  }
  check(load_select_kernels(), action);
  return loaded;
}

/// Where the parts of split tiles meet, and where key lists are written under a dynamic mask. An
/// area for each launch would cost megabytes for each head of every cached plan.
class Area {
 public:
  Area(std::span<const Variant> variants, device::Context& context, device::Queue& queue)
      : processors_(queue.processors()) {
    std::size_t most_fragments = 0;
    std::size_t most_floats = 0;
    for (const Variant& variant : variants) {
      const std::size_t fragments = kSlotsPerTile * processors_ * variant.tiles_per_processor() *
                                    (variant.tile_rows / kFragmentRows);
      most_fragments = std::max(most_fragments, fragments);
      most_floats = std::max(most_floats, fragments * partial_floats(variant.channels));
    }
    partials_ = context.allocate(most_floats * sizeof(float));
    arrivals_ =
        context.upload(std::vector<std::byte>(most_fragments * sizeof(std::uint32_t)), queue);
    queue.synchronize();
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
  int processors_;
  device::Memory lists_;
  device::Memory partials_;
  device::Memory arrivals_;
};

class Launch final : public AttentionLaunch {
 public:
  Launch(Schedule schedule, int head_dim, std::shared_ptr<Binder> binder,
         std::shared_ptr<Area> area, device::Context& context, int processors,
         device::Tables& tables)
      : variant_(schedule.variant),
        binder_(std::move(binder)),
        processors_(processors),
        area_(std::move(area)) {
    problem_.head_dim = head_dim;
    problem_.flagged = std::ranges::any_of(
        schedule.keys, [](const KeyRun& run) { return run.valid_index != kNone; });
    if (std::ranges::any_of(schedule.tiles,
                            [](const Tile& tile) { return tile.queries.mask_row != kNone; })) {
      lists_ = area_->lists(context);
      Lists lists = lay_out_lists(schedule.tiles, std::ssize(lists_),
                                  std::max(processors, 1) * variant_.tiles_per_processor(),
                                  variant_.block_tiles);
      candidates_ = tables.add(std::move(lists.candidates));
      cohorts_ = tables.add(std::move(lists.cohorts));
      batches_ = std::move(lists.batches);
    } else if (!schedule.tiles.empty()) {
      batches_.push_back({.tiles = {0, static_cast<int>(schedule.tiles.size())}, .cohorts = {}});
    }
    area_->describe(problem_);
    tiles_ = tables.add(std::move(schedule.tiles));
    keys_ = tables.add(std::move(schedule.keys));
    tiles_claimed_ = tables.add(std::vector<std::uint32_t>(1));
  }

  void run(const AttentionTensors& tensors, device::Queue& queue) override {
    for (const Batch& batch : batches_) {
      if (!lists_.empty()) {
        select_keys(batch, tensors, queue);
      }
      launch(problem(batch, tensors), tensors, queue);
    }
  }

 private:
  Problem problem(const Batch& batch, const AttentionTensors& tensors) const {
    Problem result = problem_;
    result.tiles = tiles_.data() + batch.tiles.begin;
    result.tile_count = batch.tiles.size() / variant_.claim_tiles();
    result.keys = lists_.empty() ? keys_.data() : lists_.data();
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

  void select_keys(const Batch& batch, const AttentionTensors& tensors,
                   device::Queue& queue) const {
    const Selection selection = {.tiles = tiles_.data(),
                                 .candidates = candidates_.data(),
                                 .cohorts = cohorts_.data(),
                                 .batch = batch,
                                 .step_pieces = variant_.step_pieces,
                                 .paired = variant_.block_tiles > 1,
                                 .all_keys = keys_.data(),
                                 .mask_rows = tensors.valid,
                                 .kept_keys = lists_.data()};
    check(launch_select(selection, stream_of(queue)), "launching the kernels that list kept keys");
  }

  void launch(const Problem& problem, const AttentionTensors& tensors, device::Queue& queue) const {
    void* parameter = binder_->bind(tensors, problem);
    const int processors = std::clamp(processors_, 1, queue.processors());
    const int claimants = std::clamp(variant_.claimants(processors), 1, problem.tile_count);
    const Grid grid(variant_, claimants, queue);
    check(cudaLaunchKernelExC(grid.get(), variant_.entry, &parameter),
          "launching the attention kernel");
  }

  Variant variant_;
  std::shared_ptr<Binder> binder_;
  int processors_;
  std::shared_ptr<Area> area_;
  std::vector<Batch> batches_;
  std::span<KeyRun> lists_;  ///< Empty without a dynamic mask, like the next two.
  device::Table<Entries> candidates_;
  device::Table<Entries> cohorts_;
  device::Table<Tile> tiles_;
  device::Table<KeyRun> keys_;
  device::Table<std::uint32_t> tiles_claimed_;
  Problem problem_;
};

class Kernel final : public AttentionKernel {
 public:
  Kernel(std::string name, std::span<const Variant> variants, std::shared_ptr<Binder> binder,
         device::Context& context, device::Queue& queue)
      : name_(std::move(name)),
        variants_(load(variants, queue)),
        binder_(std::move(binder)),
        context_(&context),
        area_(std::make_shared<Area>(variants_, context, queue)) {}

  std::string name() const override { return name_; }

  std::unique_ptr<AttentionLaunch> prepare(AttentionWork work, int processors,
                                           device::Tables& tables) const override {
    // The area holds the parts for the context's own processors. More still get tiles to claim.
    // Kernels on processors that the launch leaves free could keep a cluster from its two.
    const int most = area_->processors();
    const int head_dim = work.head_dim;
    Schedule schedule = make_schedule(std::move(work), variants_, std::clamp(processors, 1, most),
                                      processors >= most);
    return std::make_unique<Launch>(std::move(schedule), head_dim, binder_, area_, *context_,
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
  const auto queue = context.make_queue();
  return std::make_unique<Kernel>(std::move(name), variants, std::move(binder), context, *queue);
}

}  // namespace seqweave::kernels::gpu
