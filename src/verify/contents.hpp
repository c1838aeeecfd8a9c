#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/byte_map.hpp"
#include "plan/plan.hpp"

namespace seqweave::verify {

enum class Meaning : std::uint8_t { Garbage, Query, Key, Value, Flag, State, Output, Lse };

std::string to_string(Meaning meaning);
plan::RowKind kind_of(Meaning meaning);

/// What some consecutive rows stand for.
struct Rows {
  Meaning meaning = Meaning::Garbage;
  int plane = 0;  ///< The batch, for flags.
  TokenRange tokens;
  std::shared_ptr<const TokenSet> keys;  ///< For a state: the keys that it has counted.

  /// The `rows` after the first `skipped`.
  Rows part(std::int64_t skipped, std::int64_t rows) const {
    return {meaning, plane, {tokens.begin + skipped, tokens.begin + skipped + rows}, keys};
  }
};

/// The logical content of every memory of every rank.
class Contents {
 public:
  explicit Contents(const Shape& shape) : shape_(shape) {}

  void write(plan::Address address, const Rows& rows);

  /// Throws a PlanError unless whole rows of that kind were written there.
  std::vector<Rows> read(plan::Address address, std::int64_t rows, plan::RowKind kind);

 private:
  struct Written {
    Rows rows;
    std::int64_t first_byte = 0;
  };

  Shape shape_;
  ByteMap<Written> memory_;
};

}  // namespace seqweave::verify
