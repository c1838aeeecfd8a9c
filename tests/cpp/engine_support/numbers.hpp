#pragma once

#include <memory>
#include <vector>

#include "device/context.hpp"
#include "engine_support/cases.hpp"
#include "seqweave/attention.hpp"

namespace seqweave::testing {

/// Random tensors for a case, and their attention in fp64. Invalid keys and values hold NaN.
/// Tensors are [batch][token][head][channel], with the text after the other tokens.
class Numbers {
 public:
  Numbers(const Case& given, std::uint64_t seed);
  Numbers(Case&& given, std::uint64_t seed) = delete;  ///< The case must outlive them.

  /// Some tokens' operands on a device. Unless `addressable`, channels are not adjacent.
  class Shard {
   public:
    Shard(const Numbers& numbers, device::Context& context, std::vector<std::int32_t> tokens,
          bool addressable, bool padded);

    const Operands& operands() const { return operands_; }
    /// Reports, as test failures, outputs and LSEs that are out of tolerance.
    void check();

   private:
    Tensor allocate(ElementType type, std::int64_t heads, std::int64_t channels, std::int64_t gap);
    template <class Value>
    void fill(const Tensor& tensor, const Value& value);
    std::vector<float> download(const Tensor& tensor);

    const Numbers& numbers_;
    device::Context& context_;
    std::unique_ptr<device::Queue> queue_;
    std::vector<std::int32_t> tokens_;
    std::vector<device::Memory> memories_;
    Operands operands_;
  };

  Shard video(device::Context& context, int rank) const;
  Shard text(device::Context& context) const;

 private:
  std::int64_t row(std::int64_t batch, std::int64_t token, std::int64_t head) const {
    return (batch * tokens_ + token) * case_.shape.heads + head;
  }
  float rounded(double value) const;
  void attend(int plane, std::int64_t token);

  const Case& case_;
  std::int64_t tokens_;
  std::vector<float> query_;
  std::vector<float> key_;
  std::vector<float> value_;
  std::vector<bool> valid_;
  std::vector<double> output_;
  std::vector<double> lse_;
  double plain_error_ = 0;  ///< The largest of attention that rounds every stage to the type.
};

}  // namespace seqweave::testing
