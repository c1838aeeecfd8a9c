#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/state_row.hpp"
#include "device/tables.hpp"

// The one interface of the attention kernels. Work is described by runs of rows, of any length
// and alignment; each kernel cuts them into its own tiles once, in `prepare`.

namespace seqweave::kernels {

/// A launch reads from and writes to this many sets of tensors.
constexpr int kTensorSets = 3;

/// An index that stands for "none".
constexpr std::int32_t kNone = -1;

/// Consecutive keys with their values, in the batch and head of the queries that attend to them.
struct KeyRun {
  std::int32_t set = 0;
  std::int32_t key_row = 0;
  std::int32_t value_row = 0;
  std::int32_t rows = 0;  ///< At least 1.
  /// Where the rows' flags start in `AttentionTensors::valid`, or kNone if all are valid.
  std::int32_t valid_index = kNone;
  /// Its column in the queries' `mask_row`, or kNone if it always counts.
  std::int32_t block = kNone;
};

/// Consecutive queries of one batch and head that all attend to the same keys.
struct QueryRun {
  std::int32_t batch = 0;
  std::int32_t head = 0;
  std::int32_t rows = 0;  ///< At least 1.
  std::int32_t query_set = 0;
  std::int32_t query_row = 0;
  /// Its keys, as a range of `AttentionWork::keys`. May be empty, and shared between runs.
  std::int32_t keys_begin = 0;
  std::int32_t keys_end = 0;
  /// Where the output goes if `state_out` is kNone.
  std::int32_t output_set = 0;
  std::int32_t output_row = 0;
  std::int64_t lse_row = kNone;  ///< The token index in the output set's `lse`, if it is wanted.
  /// Offsets in floats, multiples of 4, into `AttentionTensors::states`: the state to continue
  /// (kNone starts one) and where to leave it (kNone finishes). They may be equal.
  std::int64_t state_in = kNone;
  std::int64_t state_out = kNone;
  /// Where a row of a dynamic mask starts in `AttentionTensors::valid`, or kNone. Key runs whose
  /// byte in it is 0 are left out, as if no run named them.
  std::int64_t mask_row = kNone;
};

/// What one launch computes. No two runs write the same row.
struct AttentionWork {
  ElementType type = ElementType::BFloat16;
  int head_dim = 0;  ///< A multiple of 8, at most 128.
  std::vector<QueryRun> queries;
  std::vector<KeyRun> keys;
};

/// Tensors that runs name together. Those that no run uses may be empty. A batch or head extent
/// of 1 serves every batch or head. All but `lse` satisfy `kernel_can_address`.
struct TensorSet {
  Tensor query;
  Tensor key;
  Tensor value;
  Tensor output;
  Tensor lse;  ///< float32, natural log, any strides.
};

struct AttentionTensors {
  std::array<TensorSet, kTensorSets> sets;
  float* states = nullptr;              ///< Rows as base/state_row.hpp describes them.
  const std::uint8_t* valid = nullptr;  ///< Flags and mask rows: 0 invalid, 1 valid. Any alignment.
  float scale = 1.0F;                   ///< Positive and finite.
};

/// Work in a kernel's own form. It can run while its tables are loaded.
///
/// Invalid keys, and rows that no run names, have no effect whatever they hold, NaN included. A
/// query with no valid key gets output 0 and LSE -inf. Equal inputs give equal bits.
class AttentionLaunch {
 public:
  virtual ~AttentionLaunch() = default;
  /// Only enqueues. No two runs of one kernel's launches may overlap in time.
  virtual void run(const AttentionTensors& tensors, device::Queue& queue) = 0;
};

/// A kernel and its launches serve one thread at a time.
class AttentionKernel {
 public:
  virtual ~AttentionKernel() = default;
  virtual std::string name() const = 0;
  /// On a GPU, the launch occupies at most `processors` of its queue's.
  virtual std::unique_ptr<AttentionLaunch> prepare(AttentionWork work, int processors,
                                                   device::Tables& tables) const = 0;
};

/// Whether channels are adjacent, and the address and the other strides (of extents above 1) are
/// positive multiples of 16 bytes.
bool kernel_can_address(const Tensor& tensor);

/// The kernels that this build can run on the device, fastest first: "sm90", "sm80" or "cpu".
std::vector<std::string> attention_kernel_names(const device::Properties& device);

/// `name` is one of `attention_kernel_names`, or "auto" for the first. The kernel's code is
/// loaded on return. The context must outlive the kernel and its launches.
std::unique_ptr<AttentionKernel> make_attention_kernel(std::string_view name,
                                                       device::Context& context);

}  // namespace seqweave::kernels
