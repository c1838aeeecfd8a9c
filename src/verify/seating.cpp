#include "verify/seating.hpp"

namespace seqweave::verify {

Seating::Seating(const Problem& problem) : text_{problem.text().begin, problem.text().end} {
  std::vector<std::pair<TokenRange, SeatRange>> runs;
  std::int64_t next = 0;
  for (int rank = 0; rank < problem.ranks(); ++rank) {
    shards_.push_back({next, next + problem.shard(rank).rows});
    for (const TokenRange tokens : problem.shard(rank).tokens.ranges()) {
      const SeatRange seats = {next, next + tokens.size()};
      by_seat_.append(seats, tokens);
      runs.emplace_back(tokens, seats);
      next = seats.end;
    }
  }
  by_seat_.append(text_, problem.text());
  std::ranges::sort(runs, {}, [](const auto& run) { return run.first.begin; });
  for (const auto& [tokens, seats] : runs) {
    by_token_.append(tokens, seats);
  }
}

SeatSet Seating::with_text(const TokenSet& tokens) const {
  std::vector<SeatRange> found;
  by_token_.translate(tokens.ranges(), [&](SeatRange seats) { found.push_back(seats); });
  found.push_back(text_);
  return SeatSet(std::move(found));
}

}  // namespace seqweave::verify
