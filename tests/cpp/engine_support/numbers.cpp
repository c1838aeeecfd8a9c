#include "engine_support/numbers.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <numeric>
#include <random>

#include "base/elements.hpp"

namespace seqweave::testing {
namespace {

std::size_t size_bytes(const Tensor& tensor) {
  return tensor.batch() * tensor.strides[0] * element_bytes(tensor.type);
}

/// Calls `visit(batch, token, head, channel)` for every element, in order.
template <class Visit>
void for_each_element(const Tensor& tensor, const Visit& visit) {
  for (std::int64_t row = 0; row < tensor.batch() * tensor.tokens() * tensor.heads(); ++row) {
    const std::int64_t token = row / tensor.heads();
    for (std::int64_t channel = 0; channel < tensor.channels(); ++channel) {
      visit(token / tensor.tokens(), token % tensor.tokens(), row % tensor.heads(), channel);
    }
  }
}

}  // namespace

Numbers::Numbers(const Case& given, std::uint64_t seed)
    : case_(given), tokens_(given.tokens() + given.shape.text_tokens) {
  const Shape& shape = given.shape;
  std::mt19937 generator(seed);
  std::normal_distribution<float> normal;
  for (std::vector<float>* tensor : {&query_, &key_, &value_}) {
    tensor->resize(tokens_ * shape.planes() * shape.head_dim);
    std::ranges::generate(*tensor, [&] { return rounded(normal(generator)); });
  }
  std::vector<bool> padded(tokens_, shape.text_padded);
  for (int rank = 0; rank < given.ranks(); ++rank) {
    for (const std::int32_t token : given.tokens_of(rank)) {
      padded[token] = given.holdings[rank].padded;
    }
  }
  for (std::int64_t index = 0; index < shape.batch * tokens_; ++index) {
    valid_.push_back(!padded[index % tokens_] || generator() % 3 != 0);
    const std::int64_t elements = shape.heads * shape.head_dim;
    std::fill_n(key_.begin() + index * elements, valid_.back() ? 0 : elements, NAN);
    std::fill_n(value_.begin() + index * elements, valid_.back() ? 0 : elements, NAN);
  }
  output_.resize(query_.size());
  lse_.resize(tokens_ * shape.planes());
  for (int plane = 0; plane < shape.planes(); ++plane) {
    for (std::int64_t token = 0; token < tokens_; ++token) {
      attend(plane, token);
    }
  }
}

float Numbers::rounded(double value) const {
  auto single = static_cast<float>(value);
  return case_.shape.type == ElementType::Float16 ? float16_to_float(float_to_float16(single))
                                                  : bfloat16_to_float(float_to_bfloat16(single));
}

void Numbers::attend(int plane, std::int64_t token) {
  const std::int64_t channels = case_.shape.head_dim;
  const std::int64_t batch = plane / case_.shape.heads;
  const std::int64_t head = plane % case_.shape.heads;
  const std::int64_t video = tokens_ - case_.shape.text_tokens;
  const std::int64_t own = row(batch, token, head);
  struct Term {
    const float* value;
    double exact;
    double plain;
  };
  std::vector<Term> terms;
  Term total = {nullptr, 0, 0};
  for (std::int64_t key = 0; key < tokens_; ++key) {
    if (valid_[batch * tokens_ + key] &&
        (token >= video || key >= video || case_.keeps(plane, token, key))) {
      const std::int64_t first = row(batch, key, head) * channels;
      const double score =
          std::inner_product(&query_[own * channels], &query_[own * channels] + channels,
                             &key_[first], 0.0, std::plus<double>(), std::multiplies<double>()) /
          std::sqrt(channels);
      terms.push_back({&value_[first], std::exp(score), std::exp(double{rounded(score)})});
      total.exact += terms.back().exact;
      total.plain += terms.back().plain;
    }
  }
  lse_[own] = std::log(total.exact);
  double* const output = &output_[own * channels];
  std::vector<double> plain(channels);
  for (const Term& term : terms) {
    const double probability = rounded(term.plain / total.plain);
    for (std::int64_t channel = 0; channel < channels; ++channel) {
      output[channel] += term.exact / total.exact * term.value[channel];
      plain[channel] += probability * term.value[channel];
    }
  }
  for (std::int64_t channel = 0; channel < channels; ++channel) {
    plain_error_ = std::max(plain_error_, std::abs(rounded(plain[channel]) - output[channel]));
  }
}

Numbers::Shard Numbers::video(device::Context& context, int rank) const {
  const Holding& holding = case_.holdings[rank];
  return {*this, context, case_.tokens_of(rank), holding.addressable, holding.padded};
}

Numbers::Shard Numbers::text(device::Context& context) const {
  std::vector<std::int32_t> tokens(case_.shape.text_tokens);
  std::iota(tokens.begin(), tokens.end(), case_.tokens());
  return {*this, context, tokens, true, case_.shape.text_padded};
}

Numbers::Shard::Shard(const Numbers& numbers, device::Context& context,
                      std::vector<std::int32_t> tokens, bool addressable, bool padded)
    : numbers_(numbers),
      context_(context),
      queue_(context.make_queue()),
      tokens_(std::move(tokens)) {
  const Shape& shape = numbers.case_.shape;
  const auto poison = [](auto...) { return NAN; };
  for (const auto& [tensor, source] :
       {std::pair(&operands_.query, &numbers.query_), std::pair(&operands_.key, &numbers.key_),
        std::pair(&operands_.value, &numbers.value_)}) {
    *tensor = allocate(shape.type, shape.heads, shape.head_dim, addressable ? 1 : 2);
    fill(*tensor, [&, values = source](auto batch, auto token, auto head, auto channel) {
      return (*values)[numbers.row(batch, token, head) * shape.head_dim + channel];
    });
  }
  operands_.output = allocate(shape.type, shape.heads, shape.head_dim, addressable ? 1 : 2);
  fill(operands_.output, poison);
  if (padded) {
    fill(operands_.valid.emplace(allocate(ElementType::Bool, 1, 1, 1)),
         [&](auto batch, auto token, auto...) {
           return numbers.valid_[batch * numbers.tokens_ + token] ? 1.0F : 0.0F;
         });
  }
  if (shape.wants_lse) {
    fill(operands_.lse.emplace(allocate(ElementType::Float32, shape.heads, 1, 1)), poison);
  }
}

Tensor Numbers::Shard::allocate(ElementType type, std::int64_t heads, std::int64_t channels,
                                std::int64_t gap) {
  Tensor tensor =
      Tensor::packed(nullptr, type, context_.properties().device,
                     {numbers_.case_.shape.batch, std::ssize(tokens_), heads, channels});
  for (std::int64_t& stride : tensor.strides) {
    stride *= gap;
  }
  tensor.data = memories_.emplace_back(context_.allocate(size_bytes(tensor))).get();
  return tensor;
}

template <class Value>
void Numbers::Shard::fill(const Tensor& tensor, const Value& value) {
  std::vector<std::byte> host(size_bytes(tensor) + 1);
  std::int64_t element = 0;
  for_each_element(tensor, [&](auto batch, auto token, auto head, auto channel) {
    const float number = value(batch, tokens_[token], head, channel);
    if (tensor.type == ElementType::Bool) {
      host[element] = std::byte{number != 0};
    } else {
      store_floats(tensor.type, host.data(), element, 1, &number);
    }
    element += tensor.strides[3];
  });
  const device::ByteCopy copy = {static_cast<std::byte*>(tensor.data), host.data(),
                                 host.size() - 1};
  queue_->copy({&copy, 1});
  queue_->synchronize();
}

std::vector<float> Numbers::Shard::download(const Tensor& tensor) {
  std::vector<std::byte> host(size_bytes(tensor) + 1);
  const device::ByteCopy copy = {host.data(), static_cast<std::byte*>(tensor.data),
                                 host.size() - 1};
  queue_->copy({&copy, 1});
  queue_->synchronize();
  std::vector<float> values;
  for_each_element(tensor, [&](auto...) {
    const std::int64_t element = std::ssize(values) * tensor.strides[3];
    load_floats(tensor.type, host.data(), element, 1, &values.emplace_back());
  });
  return values;
}

void Numbers::Shard::check() {
  const auto compare = [&](const char* name, const Tensor& tensor, const std::vector<double>& exact,
                           double tolerance) {
    const std::vector<float> values = download(tensor);
    auto found = values.begin();
    int failures = 0;
    for_each_element(tensor, [&](auto batch, auto token, auto head, auto channel) {
      const double wanted =
          exact[numbers_.row(batch, tokens_[token], head) * tensor.channels() + channel];
      if (*found != wanted && !(std::abs(*found - wanted) <= tolerance) && ++failures <= 3) {
        ADD_FAILURE() << name << "[" << batch << ", " << tokens_[token] << ", " << head << ", "
                      << channel << "] is " << *found << ", not " << wanted << " +- " << tolerance;
      }
      ++found;
    });
  };
  compare("out", operands_.output, numbers_.output_, 2 * numbers_.plain_error_);
  if (operands_.lse) {
    // The LSE is computed in fp32 from exact products.
    compare("lse", *operands_.lse, numbers_.lse_, 1e-4);
  }
}

}  // namespace seqweave::testing
