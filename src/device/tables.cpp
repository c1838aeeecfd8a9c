#include "device/tables.hpp"

#include "base/arithmetic.hpp"

namespace seqweave::device {

std::size_t Tables::append(std::span<const std::byte> bytes) {
  const auto offset_bytes = static_cast<std::size_t>(round_up(this->bytes(), kAlignmentBytes));
  contents_.resize(offset_bytes);
  contents_.insert(contents_.end(), bytes.begin(), bytes.end());
  return offset_bytes;
}

void Tables::load(Context& context, Queue& reader) {
  if (*loaded_ == nullptr) {
    contents_.shrink_to_fit();
    *loaded_ = context.upload(contents_, reader);
  }
}

}  // namespace seqweave::device
