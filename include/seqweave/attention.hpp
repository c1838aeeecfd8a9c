#pragma once

#include <optional>
#include <string>

#include "seqweave/dynamic_mask.hpp"
#include "seqweave/error.hpp"
#include "seqweave/mask.hpp"
#include "seqweave/tensor.hpp"

namespace seqweave {

/// The tensors of some tokens, all on one device, with any strides. The caller keeps them alive
/// until the stream has passed the call, and lets no result overlap another tensor.
struct Operands {
  Tensor query;  ///< [batch, tokens, heads, head_dim]; bfloat16, float16, or float32 on the CPU.
  Tensor key;
  Tensor value;
  Tensor output;
  std::optional<Tensor> valid;  ///< Bool [batch, tokens, 1, 1]. Invalid keys count for nothing.
  std::optional<Tensor> lse;    ///< Float32 [batch, tokens, heads, 1]; natural log.
};

struct AttentionOptions {
  std::optional<BlockMask> mask;
  std::optional<double> scale;              ///< 1 / sqrt(head_dim) by default.
  void* stream = nullptr;                   ///< The cudaStream_t in whose order a GPU call runs.
  std::optional<DynamicMask> dynamic_mask;  ///< Instead of `mask`.
};

/// Self-attention on one device. On a GPU it only enqueues, and calls on one GPU run one after
/// another. A query with no key gets output 0 and LSE -inf. `kernel` is "auto", "sm90", "sm80" or
/// "cpu".
void attention(const Operands& operands, const AttentionOptions& options = {},
               const std::string& kernel = "auto");

/// Frees the workspace and the plans that `attention` keeps between calls.
void release_memory();

}  // namespace seqweave
