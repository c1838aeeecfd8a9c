#include "verify/contents.hpp"

#include <array>

#include "base/fail.hpp"
#include "verify/verify.hpp"

namespace seqweave::verify {

using plan::RowKind;

RowKind Rows::kind() const {
  switch (meaning) {
    case Meaning::MaskRow:
      return RowKind::MaskRow;
    case Meaning::Summary:
    case Meaning::Flag:
      return RowKind::Byte;
    case Meaning::State:
      return RowKind::State;
    case Meaning::Lse:
      return RowKind::Lse;
    default:
      return centred_by >= 0 ? RowKind::Coded : RowKind::Elements;
  }
}

std::string to_string(Meaning meaning) {
  constexpr std::array kNames = {"garbage", "queries", "keys",      "values",    "flags",  "states",
                                 "outputs", "LSEs",    "mask rows", "summaries", "centres"};
  return kNames.at(static_cast<std::size_t>(meaning));
}

void Contents::write(plan::Address address, const Rows& rows) {
  const ByteRange bytes = address.span(rows.seats.size() * row_bytes(shape_, rows.kind()));
  memory_.assign(bytes, {rows, bytes.begin});
}

std::vector<Rows> Contents::read(plan::Address address, std::int64_t rows, RowKind kind) {
  const std::int64_t size = row_bytes(shape_, kind);
  std::vector<Rows> found;
  memory_.visit(address.span(rows * size), [&](ByteRange bytes, const Written& written) {
    const std::int64_t skipped = bytes.begin - written.first_byte;
    if (written.rows.meaning == Meaning::Garbage || written.rows.kind() != kind ||
        skipped % size != 0 || bytes.size() % size != 0) {
      fail<PlanError>("the {} rows at {} were not written, or not as such rows", rows,
                      to_text(address));
    }
    const Rows next = written.rows.part(skipped / size, bytes.size() / size);
    if (!found.empty() && found.back().meaning == next.meaning &&
        found.back().plane == next.plane && found.back().keys == next.keys &&
        found.back().gated == next.gated && found.back().centred_by == next.centred_by &&
        found.back().seats.end == next.seats.begin) {
      found.back().seats.end = next.seats.end;
    } else {
      found.push_back(next);
    }
  });
  return found;
}

}  // namespace seqweave::verify
