#include "device/tables.hpp"

#include <utility>

#include "base/arithmetic.hpp"

namespace seqweave::device {

std::size_t Tables::append(std::span<const std::byte> bytes, std::shared_ptr<const void> owner) {
  const std::int64_t offset_bytes = round_up(bytes_, kAlignmentBytes);
  parts_.push_back({static_cast<std::size_t>(offset_bytes), bytes, std::move(owner)});
  bytes_ = offset_bytes + std::ssize(bytes);
  return parts_.back().offset_bytes;
}

void Tables::join_parts() {
  contents_.reserve(bytes_);
  for (const Part& part : std::exchange(parts_, {})) {
    contents_.resize(part.offset_bytes);
    contents_.insert(contents_.end(), part.bytes.begin(), part.bytes.end());
  }
}

void Tables::load(Context& context, Queue& reader) {
  if (*loaded_ == nullptr) {
    join_parts();
    *loaded_ = context.upload(contents_, reader);
  }
}

}  // namespace seqweave::device
