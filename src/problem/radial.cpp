#include <bit>
#include <cmath>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "base/limits.hpp"
#include "problem/mask_data.hpp"

namespace seqweave::masks {
namespace {

constexpr std::int64_t kMaxFrames = 4096;
constexpr std::int64_t kMaxBlocks = std::int64_t{1} << 15;

int bits(std::int64_t value) { return std::bit_width(static_cast<std::uint64_t>(value)); }

struct Rule {
  std::int64_t frame_tokens;
  RadialOptions options;

  /// How far apart two positions in these frames may lie; none if the frames do not meet.
  std::optional<std::int64_t> reach(std::int64_t query_frame, std::int64_t key_frame) const {
    // Bands that would be narrower than 2^7 tokens keep their width and thin out over frames.
    constexpr int kNarrowestBits = 7;
    const std::int64_t distance = std::abs(query_frame - key_frame);
    if (distance <= 1 || (options.sink && key_frame == 0)) {
      return frame_tokens;
    }
    const int width_bits = bits(frame_tokens) - bits(distance);
    if (width_bits < kNarrowestBits && distance % (1 << (kNarrowestBits - width_bits)) != 0) {
      return std::nullopt;
    }
    const double width =
        std::min(std::ldexp(options.decay, width_bits), static_cast<double>(frame_tokens));
    return std::max(static_cast<std::int64_t>(width), options.block_size);
  }

  /// The part of a block that lies in a frame, counted from the frame's first token.
  TokenRange within(TokenRange block, std::int64_t frame) const {
    const std::int64_t origin = frame * frame_tokens;
    return TokenRange{block.begin - origin, block.end - origin}.overlap({0, frame_tokens});
  }

  /// Whether over 60% of the columns that keep any row keep over a third of a block's rows.
  bool keeps(TokenRange rows, TokenRange columns, std::int64_t width) const {
    // No column of so small a frame could pass, and its queries would be left without keys.
    const bool tiny = 3 * frame_tokens <= options.block_size;
    const std::int64_t whole = tiny ? frame_tokens : options.block_size;
    const TokenRange touched = columns.overlap({rows.begin - width, rows.end + width});
    std::int64_t strong = 0;
    for (std::int64_t column = touched.begin; column < touched.end; ++column) {
      strong += 3 * rows.overlap({column - width, column + width + 1}).size() > whole ? 1 : 0;
    }
    return !touched.empty() && 5 * strong > 3 * touched.size();
  }

  /// Marks the blocks that `queries` keep for their part in one frame.
  void mark(TokenRange queries, std::int64_t query_frame, const BlockAxis& blocks,
            std::vector<bool>& kept) const {
    const TokenRange rows = within(queries, query_frame);
    for (std::int64_t frame = 0; frame * frame_tokens < blocks.edges.back(); ++frame) {
      const auto width = reach(query_frame, frame);
      const std::int64_t end = ceil_div((frame + 1) * frame_tokens, options.block_size);
      for (auto block = frame * frame_tokens / options.block_size; width && block < end; ++block) {
        kept[block] = kept[block] || keeps(rows, within(blocks.block(block), frame), *width);
      }
    }
  }
};

}  // namespace

BlockMask radial(const Extent& grid, const RadialOptions& options) {
  check_extent("grid", grid);
  if (grid[0] > kMaxFrames) {
    fail("grid has {} frames; expected at most {}", grid[0], kMaxFrames);
  }
  if (!(options.decay > 0 && std::isfinite(options.decay))) {
    fail("decay is {}; expected a finite positive number", options.decay);
  }
  const Rule rule{grid[1] * grid[2], options};
  const std::int64_t tokens = grid[0] * rule.frame_tokens;
  if (options.block_size < ceil_div(tokens, kMaxBlocks) || options.block_size > kMaxTokens) {
    fail("block_size is {}; expected {} to {} for this grid", options.block_size,
         ceil_div(tokens, kMaxBlocks), kMaxTokens);
  }

  const BlockAxis blocks = BlockAxis::exact(tokens, options.block_size);
  const auto is_short = [&](std::int64_t block) {
    return blocks.block(block).size() < options.block_size;
  };
  Pattern pattern;
  for (std::int64_t row = 0; row < blocks.blocks(); ++row) {
    const TokenRange queries = blocks.block(row);
    std::vector<bool> kept(blocks.blocks(), is_short(row));
    kept.back() = is_short(blocks.blocks() - 1);
    for (auto frame = queries.begin / rule.frame_tokens; frame * rule.frame_tokens < queries.end;
         ++frame) {
      rule.mark(queries, frame, blocks, kept);
    }
    TokenSet keys;
    for (std::int64_t column = 0; column < blocks.blocks(); ++column) {
      if (kept[column]) {
        keys.append(blocks.block(column));
      }
    }
    pattern.append(queries, std::move(keys));
  }
  // The shape of a frame makes no difference.
  return finish_mask({.query = blocks,
                      .key = blocks,
                      .patterns = {pattern},
                      .pattern_of = {0},
                      .grid = Extent{grid[0], 1, rule.frame_tokens}});
}

}  // namespace seqweave::masks
