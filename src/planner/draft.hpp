#pragma once

#include "plan/builder.hpp"
#include "planner/residency.hpp"
#include "problem/fabric.hpp"

namespace seqweave::planner {

/// A plan being written, with what it is written from.
struct Draft {
  const Problem& problem;
  const Fabric& fabric;
  const Nodes& nodes;
  const Residency& residency;
  plan::Builder& builder;

  /// Where a plane of an owner's tokens begins in a tensor of the caller on `rank`: the owner
  /// itself, or any rank for the text.
  plan::Address caller(int rank, int owner, plan::Space tensor, int plane) const {
    const std::int64_t row = plane * residency.shard(owner).rows();
    return {rank, plan::text_if(owner == kText, tensor),
            builder.bytes(row, plan::row_kind(tensor))};
  }
};

}  // namespace seqweave::planner
