#pragma once

#include <memory>
#include <string>
#include <vector>

#include "plan/plan.hpp"
#include "verify/byte_map.hpp"
#include "verify/seating.hpp"

namespace seqweave::verify {

enum class Meaning : std::uint8_t {
  Garbage,
  Query,
  Key,
  Value,
  Flag,
  State,
  Output,
  Lse,
  MaskRow,
  Summary,
  Centre
};

std::string to_string(Meaning meaning);

/// What some consecutive rows stand for.
struct Rows {
  Meaning meaning = Meaning::Garbage;
  int plane = 0;    ///< The batch, for flags; the owner, for summaries and centres.
  SeatRange seats;  ///< Blocks, for mask rows; bytes, for summaries.
  std::shared_ptr<const SeatSet> keys;  ///< For a state: the keys that it has counted.
  bool gated = false;   ///< Whether only the blocks that this rank's own queries name are here.
  int centred_by = -1;  ///< For coded rows: the rank whose centre was taken off.

  plan::RowKind kind() const;

  /// The `rows` after the first `skipped`.
  Rows part(std::int64_t skipped, std::int64_t rows) const {
    return {meaning, plane, {seats.begin + skipped, seats.begin + skipped + rows},
            keys,    gated, centred_by};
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
