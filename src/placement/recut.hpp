#pragma once

#include "placement/anneal.hpp"

namespace seqweave::placement {

/// Grows the parts of a few neighbouring ranks anew, or lets two ranks trade theirs, `tries` times,
/// and keeps what is no worse. That can turn a whole border, which moves of single units cannot.
/// Like growth, it balances the tokens alone, and leaves the work to `anneal`.
Candidate recut(const Graph& graph, const Tariff& tariff, Owners owners, std::int64_t tries,
                Random& random);

}  // namespace seqweave::placement
