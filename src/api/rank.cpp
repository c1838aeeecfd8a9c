#include "api/rank.hpp"

#include <fmt/ranges.h>

#include "api/agreement.hpp"
#include "base/fail.hpp"
#include "base/limits.hpp"
#include "base/log.hpp"
#include "choice/choice.hpp"
#include "device/trace.hpp"
#include "runtime/introductions.hpp"
#include "verify/verify.hpp"

namespace seqweave {
namespace {

void check_bootstrap(const Bootstrap& bootstrap) {
  if (bootstrap.size < 1 || bootstrap.size > kMaxRanks) {
    fail("the group has {} ranks; expected 1 to {}", bootstrap.size, kMaxRanks);
  }
  if (bootstrap.rank < 0 || bootstrap.rank >= bootstrap.size) {
    fail("rank is {}; expected 0 to {}", bootstrap.rank, bootstrap.size - 1);
  }
  if (bootstrap.size > 1 && !bootstrap.all_gather) {
    fail("the bootstrap has no all_gather; expected one for {} ranks", bootstrap.size);
  }
}

}  // namespace

Rank::Rank(const Bootstrap& bootstrap, Device device, std::optional<device::Share> share,
           const GroupOptions& options, std::shared_ptr<runtime::TransferEvents> events)
    : rank_(bootstrap.rank),
      size_(bootstrap.size),
      device_(device),
      cache_(PlanCache::limits_for(bootstrap.size)) {
  check_bootstrap(bootstrap);
  if (!share) {
    const device::Share cores = runtime::share_of_cores(bootstrap);
    share = device.kind == DeviceKind::Cpu ? cores : device::Share{};
  }
  transport::Choice choice;
  runtime::Kernels kernels;
  device::Guard active;
  try {
    choice = transport::parse_choice(options.transport);
    if (!(options.timeout_seconds > 0)) {
      fail("timeout is {}; expected a positive number of seconds", options.timeout_seconds);
    }
    context_ = device::open_context(device, *share);
    active = context_->activate();
    kernels = runtime::Kernels::load(options.kernel, *context_);
  } catch (const std::exception& error) {
    runtime::decline(bootstrap, error.what());
    throw;
  }
  membership_ =
      runtime::join(bootstrap, *context_, choice, options.node,
                    {std::chrono::duration<double>(options.timeout_seconds), options.on_wait});
  membership_->events = membership_->fabric.has_routers ? nullptr : std::move(events);
  strategist_.emplace(bootstrap, device, context_->make_queue()->processors(), membership_->fabric,
                      options);
  if (bootstrap.size > 1) {
    choice::note_links(strategist_->topology(), membership_->fabric);
  }
  executor_.emplace(*context_, *membership_, std::move(kernels), share->count > 1);
}

Rank::~Rank() { close(); }

void Rank::refuse_if_stranded() const {
  // A fork copies neither a GPU's context, nor the thread that talks to other nodes, nor a router.
  if (is_inherited() && (device_.kind != DeviceKind::Cpu ||
                         (context_ && (membership_->courier || executor_->has_started_router())))) {
    fail<GroupError>(
        "the group was made before this process was forked, and stays its parent's; expected a "
        "group that this process made");
  }
}

template <class Body>
void Rank::collectively(const Body& body) {
  refuse_if_stranded();
  const std::scoped_lock lock(mutex_);
  if (!context_) {
    fail<GroupError>("the group is closed");
  }
  if (device_.kind == DeviceKind::Cpu) {
    if (!membership_->board.claim_seat()) {
      fail<GroupError>(
          "another process has used rank {} of the group since they forked; expected a group for "
          "each process",
          rank_);
    }
    owner_ = getpid();
  }
  try {
    const device::Guard active = context_->activate();
    body();
  } catch (...) {
    membership_->board.report_exception();
    executor_->release_if_device_failed();
    throw;
  }
}

Rank::Prepared Rank::prepare(const Arguments& arguments, const GroupAttentionOptions& options,
                             const device::Queue& caller) {
  const planner::Strategy strategy = planner::parse_strategy(options.strategy);
  membership_->board.throw_if_failed();
  std::optional<device::TraceRange> range("agree");
  Agreement agreement = agree(membership_->board, arguments, options, strategy);
  agreement.plan_key.push_back(executor_->processors(caller));
  if (PlanCache::Entry* const entry = cache_.find(agreement.plan_key)) {
    return {*entry, agreement.pace};
  }
  range.emplace("plan");
  const Problem problem(arguments.shape, agreement.holdings, options.mask, options.placement,
                        arguments.grid);
  const Fabric& fabric = membership_->fabric;
  const planner::Planned planned =
      arguments.predictor != nullptr
          ? planner::Planned{strategy,
                             planner::make_prediction_plan(problem, fabric, *arguments.predictor)}
          : strategist_->plan(
                problem, options.mask, fabric,
                {strategy, options.overlap, options.ulysses_degree, options.ring_degree});
  log(rank_, "planned {} for {} tokens: {} operations", to_string(planned.strategy),
      problem.tokens(), planned.plan.operations.size());
  if (switched_on("SEQWEAVE_VERIFY") && rank_ == 0) {
    verify::verify(problem, planned.plan);
  }
  return {cache_.insert({std::move(agreement.plan_key), planned.strategy,
                         executor_->compile(problem, planned.plan, caller)}),
          agreement.pace};
}

void Rank::run_predictor(Arguments& arguments, const GroupAttentionOptions& options,
                         device::Queue& caller, const RowAllocator& allocate) {
  const auto [entry, pace] = prepare(arguments, options, caller);
  runtime::Program& program = entry.program;
  const std::array shape = {program.shape.batch, program.query_blocks, program.shape.heads,
                            program.shape.key_blocks};
  const Tensor keep = allocate(shape);
  if (keep.shape != shape) {
    fail("allocate returned shape [{}]; expected [{}]", fmt::join(keep.shape, ", "),
         fmt::join(shape, ", "));
  }
  arguments.add_mask_rows(keep, device_);
  arguments.predictor = nullptr;

  // Results must be allocated before the call begins, and every rank must begin before any runs.
  executor_->begin(caller);
  membership_->board.barrier("begin the prediction");
  runtime::Call call = arguments.call;
  call[plan::Space::Output] = {};
  call.counts = false;
  executor_->run(program, call, caller, pace);
}

Tensor Rank::own_mask_rows(const std::array<std::int64_t, 4>& shape) {
  const std::int64_t bytes = shape[0] * shape[1] * shape[2] * shape[3];
  if (bytes > mask_rows_bytes_) {
    executor_->drain();
    mask_rows_ = context_->allocate(bytes);
    mask_rows_bytes_ = bytes;
  }
  return Tensor::packed(mask_rows_.get(), ElementType::Bool, device_, shape);
}

void Rank::attend(const Operands& operands, const Operands* text,
                  const GroupAttentionOptions& options) {
  collectively([&] {
    Arguments arguments = check_arguments(operands, text, options, device_);
    arguments.shape.coded_wire = is_coded(options.wire);
    if (options.keep_stats && options.dynamic_mask) {
      // A router would overwrite the counts of its last such call.
      fail("keep_stats is set with a dynamic mask; expected a static one or none");
    }
    arguments.call.counts = !options.keep_stats;
    const auto caller = context_->borrow_queue(options.stream);
    if (!options.keep_stats) {
      stats_.reset();
    }
    if (arguments.predictor != nullptr) {
      run_predictor(arguments, options, *caller,
                    [&](const auto& shape) { return own_mask_rows(shape); });
    }
    executor_->begin(*caller);
    const auto [entry, pace] = prepare(arguments, options, *caller);
    executor_->run(entry.program, arguments.call, *caller, pace);
    if (options.keep_stats) {
      return;
    }
    stats_ = {.strategy = to_string(entry.strategy),
              .transport = membership_->transport,
              .kernel = executor_->kernel_name(),
              .workspace_bytes = executor_->workspace().own().arena_bytes + mask_rows_bytes_,
              .staging_bytes = executor_->workspace().own().staging_bytes,
              .flops = 4 * entry.program.pairs * arguments.shape.head_dim};
    bytes_uncounted_ = true;
  });
  strategist_->warn();
}

MaskRows Rank::predict(const Operands& operands, const GroupAttentionOptions& options,
                       const RowAllocator& allocate) {
  MaskRows rows;
  collectively([&] {
    Arguments arguments = check_arguments(operands, nullptr, options, device_);
    if (arguments.predictor == nullptr) {
      fail("mask is not a predictor; expected TopK or TopP");
    }
    const auto caller = context_->borrow_queue(options.stream);
    run_predictor(arguments, options, *caller, allocate);
    rows = {arguments.call[plan::Space::MaskRows], *arguments.grid, arguments.shape.density};
  });
  return rows;
}

std::vector<std::int64_t> Rank::all_gather(std::int64_t value) {
  std::vector<std::int64_t> values;
  collectively([&] {
    membership_->board.throw_if_failed();
    values = membership_->board.all_gather(value, "share a number");
  });
  return values;
}

/// Counting waits for the slowest rank, so it is put off until someone asks.
void Rank::count_bytes() {
  if (stats_ && bytes_uncounted_) {
    std::tie(stats_->bytes_sent, stats_->bytes_received) = executor_->bytes_moved();
  }
  bytes_uncounted_ = false;
}

void Rank::release_memory() {
  collectively([&] {
    membership_->board.throw_if_failed();
    executor_->release_workspace();
    cache_.clear();
    mask_rows_.reset();
    mask_rows_bytes_ = 0;
    if (stats_) {
      stats_->workspace_bytes = stats_->staging_bytes = 0;
    }
  });
}

void Rank::abort(std::string_view reason) {
  const std::scoped_lock lock(mutex_);
  if (context_) {
    membership_->board.report_raised(reason);
    executor_->release_if_device_failed();
  }
}

void Rank::close() {
  const std::scoped_lock lock(mutex_);
  if (!context_) {
    return;
  }
  device::Guard active;
  try {
    active = context_->activate();
    count_bytes();
  } catch (const std::exception& error) {
    // The device or a peer has failed; what is ours is still freed.
    stats_.reset();
    membership_->board.report_raised(error.what());
  }
  executor_.reset();
  mask_rows_.reset();
  cache_.clear();
  membership_.reset();
  context_.reset();
}

Stats Rank::stats() {
  refuse_if_stranded();
  const std::scoped_lock lock(mutex_);
  if (!stats_) {
    fail<Error>("stats describes the last attention call, and this group has completed none");
  }
  count_bytes();
  return *stats_;
}

}  // namespace seqweave
