#include "api/rank.hpp"

#include <cstdlib>

#include "api/agreement.hpp"
#include "base/fail.hpp"
#include "base/limits.hpp"
#include "verify/verify.hpp"

namespace seqweave {
namespace {

bool verifies_plans() {
  const char* const setting = std::getenv("SEQWEAVE_VERIFY");
  return setting != nullptr && *setting != '\0' && std::string_view(setting) != "0";
}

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

Rank::Rank(const Bootstrap& bootstrap, Device device, device::Share share,
           const GroupOptions& options)
    : rank_(bootstrap.rank), size_(bootstrap.size), device_(device) {
  check_bootstrap(bootstrap);
  transport::Kind kind{};
  runtime::Kernels kernels;
  device::Guard active;
  try {
    kind = transport::parse_kind(options.transport);
    if (!(options.timeout_seconds > 0)) {
      fail("timeout is {}; expected a positive number of seconds", options.timeout_seconds);
    }
    context_ = device::open_context(device, share);
    active = context_->activate();
    kernels = {kernels::make_attention_kernel(options.kernel, *context_),
               kernels::make_row_kernels(*context_)};
  } catch (const std::exception& error) {
    runtime::decline(bootstrap, error.what());
    throw;
  }
  membership_.emplace(
      runtime::join(bootstrap, *context_, kind,
                    {std::chrono::duration<double>(options.timeout_seconds), options.on_wait}));
  executor_.emplace(*context_, *membership_, std::move(kernels), share.count > 1);
}

Rank::~Rank() { close(); }

template <class Body>
void Rank::collectively(const Body& body) {
  const std::scoped_lock lock(mutex_);
  if (!context_) {
    fail<GroupError>("the group is closed");
  }
  try {
    const device::Guard active = context_->activate();
    body();
  } catch (const GroupError& error) {
    membership_->board.report_failure(error.what());
    throw;
  } catch (const std::exception& error) {
    report(error.what());
    throw;
  }
}

void Rank::report(std::string_view reason) {
  // Alone, a rank leaves nobody half-way through a call.
  if (size_ > 1) {
    membership_->board.report_failure(fmt::format("rank {} raised: {}", rank_, reason));
  }
}

void Rank::attend(const Operands& operands, const Operands* text,
                  const GroupAttentionOptions& options) {
  collectively([&] {
    const Arguments arguments = check_arguments(operands, text, options, device_);
    const planner::Strategy strategy = planner::parse_strategy(options.strategy);
    const auto caller = context_->borrow_queue(options.stream);
    membership_->board.throw_if_failed();
    executor_->begin(*caller);
    Agreement agreement = agree(membership_->board, arguments, options, strategy);

    agreement.plan_key.push_back(executor_->processors(*caller));
    PlanCache::Entry* entry = cache_.find(agreement.plan_key);
    if (entry == nullptr) {
      const Problem problem(arguments.shape, agreement.holdings, options.mask, options.placement);
      const planner::Strategy chosen = planner::resolve(strategy, problem);
      const plan::Plan plan = planner::make_plan(problem, membership_->fabric, chosen);
      if (verifies_plans() && rank_ == 0) {
        verify::verify(problem, plan);
      }
      entry = &cache_.insert(
          {std::move(agreement.plan_key), chosen, executor_->compile(problem, plan, *caller)});
    }
    executor_->run(entry->program, arguments.call, *caller);

    const plan::Load& load = entry->program.load;
    stats_ = {.strategy = to_string(entry->strategy),
              .transport = membership_->transport,
              .kernel = executor_->kernel_name(),
              .bytes_sent = load.bytes_sent,
              .bytes_received = load.bytes_received,
              .workspace_bytes = executor_->footprint().arena_bytes,
              .staging_bytes = executor_->footprint().staging_bytes,
              .flops = 4 * load.pairs * arguments.shape.head_dim};
  });
}

void Rank::release_memory() {
  collectively([&] {
    membership_->board.throw_if_failed();
    executor_->release_workspace();
    cache_.clear();
    if (stats_) {
      stats_->workspace_bytes = stats_->staging_bytes = 0;
    }
  });
}

void Rank::abort(std::string_view reason) {
  const std::scoped_lock lock(mutex_);
  if (context_) {
    report(reason);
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
  } catch (const DeviceError& error) {
    // The device has failed or is being shut down; what is ours on the host is still freed.
    report(error.what());
  }
  executor_.reset();
  cache_.clear();
  membership_.reset();
  context_.reset();
}

Stats Rank::stats() const {
  const std::scoped_lock lock(mutex_);
  if (!stats_) {
    fail<Error>("stats describes the last call, and this group has made none");
  }
  return *stats_;
}

}  // namespace seqweave
