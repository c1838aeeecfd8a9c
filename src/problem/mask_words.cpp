#include "base/fail.hpp"
#include "problem/mask_data.hpp"

namespace seqweave {
namespace {

/// Version 1 lacks `mask_mod_reads` and `grid`.
constexpr std::int64_t kVersion = 2;

class Reader {
 public:
  explicit Reader(std::span<const std::int64_t> words) : words_(words) {}

  std::int64_t word() { return take(1)[0]; }

  template <class Value>
  std::vector<Value> list() {
    const auto values = take(word());
    return {values.begin(), values.end()};
  }

  TokenRange range() { return {word(), word()}; }

 private:
  std::span<const std::int64_t> take(std::int64_t count) {
    if (count < 0 || count > std::ssize(words_)) {
      fail("the serialised mask is truncated");
    }
    const auto taken = words_.first(count);
    words_ = words_.subspan(count);
    return taken;
  }

  std::span<const std::int64_t> words_;
};

}  // namespace

std::vector<std::int64_t> mask_to_words(const BlockMask& mask) {
  const MaskData& data = mask.data();
  std::vector<std::int64_t> words = {kVersion, data.batch, data.heads,
                                     data.mask_mod_reads.batch ? 1 : 0,
                                     data.mask_mod_reads.head ? 1 : 0};
  const auto add_list = [&](const auto& values) {
    words.push_back(std::ssize(values));
    words.insert(words.end(), values.begin(), values.end());
  };
  words.push_back(data.grid ? 1 : 0);
  if (data.grid) {
    words.insert(words.end(), data.grid->begin(), data.grid->end());
  }
  for (const BlockAxis* axis : {&data.query, &data.key}) {
    add_list(axis->edges);
    words.push_back(axis->block_size);
  }
  add_list(data.pattern_of);
  add_list(mask.token_order());
  words.push_back(std::ssize(data.patterns));
  for (const Pattern& pattern : data.patterns) {
    words.push_back(std::ssize(pattern.bands()));
    for (std::size_t band = 0; band < pattern.bands().size(); ++band) {
      const auto keys = pattern.keys(band).ranges();
      words.insert(words.end(),
                   {pattern.bands()[band].begin, pattern.bands()[band].end, std::ssize(keys)});
      for (const TokenRange range : keys) {
        words.insert(words.end(), {range.begin, range.end});
      }
    }
  }
  return words;
}

BlockMask mask_from_words(std::span<const std::int64_t> words) {
  Reader reader(words);
  const std::int64_t version = reader.word();
  if (version < 1 || version > kVersion) {
    fail("the serialised mask has version {}; expected 1 to {}", version, kVersion);
  }
  MaskData data{.batch = reader.word(), .heads = reader.word()};
  if (version > 1) {
    data.mask_mod_reads = {.batch = reader.word() != 0, .head = reader.word() != 0};
    if (reader.word() != 0) {
      data.grid = {reader.word(), reader.word(), reader.word()};
    }
  }
  for (BlockAxis* axis : {&data.query, &data.key}) {
    axis->edges = reader.list<std::int64_t>();
    axis->block_size = reader.word();
  }
  data.pattern_of = reader.list<std::int32_t>();
  if (auto order = reader.list<std::int32_t>(); !order.empty()) {
    data.token_order = std::make_shared<const std::vector<std::int32_t>>(std::move(order));
  }
  for (auto patterns = reader.word(); patterns > 0; --patterns) {
    Pattern& pattern = data.patterns.emplace_back();
    for (auto bands = reader.word(); bands > 0; --bands) {
      const TokenRange queries = reader.range();
      TokenSet keys;
      for (auto ranges = reader.word(); ranges > 0; --ranges) {
        keys.append(reader.range());
      }
      pattern.append(queries, std::move(keys));
    }
  }
  return finish_mask(std::move(data));
}

}  // namespace seqweave
