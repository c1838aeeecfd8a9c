#include "runtime/transfers.hpp"

#include <algorithm>
#include <utility>

namespace seqweave::runtime {

void Transfers::begin_call(const Gating& gating, std::span<Carried> carried) {
  gating_ = gating;
  carried_ = carried;
  std::ranges::fill(carried, Carried{});
  staged_needs_.assign(gating.needs_bytes, 0);
  for (int peer = 0; peer < fabric_.ranks; ++peer) {
    if (gating.needs_bytes > 0 && fabric_.route(rank_, peer) == Route::Staged) {
      std::transform(staged_needs_.begin(), staged_needs_.end(), needs_of(peer),
                     staged_needs_.begin(), std::bit_or());
    }
  }
}

const std::uint8_t* Transfers::needs_of(int rank) const {
  return reinterpret_cast<const std::uint8_t*>(memories_.resolve({rank, plan::Space::Staging, 0}));
}

void Transfers::enqueue(std::span<const Transfer> transfers, device::Queue& queue) {
  const std::int64_t size = gating_.row_bytes;
  copies_.clear();
  small_.clear();
  // As plain copies, a router's small downloads would wait for the rank's kernels.
  small_allowance_bytes_ = carrier_ == Carrier::Router ? 0 : device::kSmallCopyBytes;
  for (const Transfer& transfer : transfers) {
    if (!transfer.gate) {
      add(transfer, 0, transfer.bytes);
      continue;
    }
    const bool goes_up = transfer.to.space() == plan::Space::Staging;
    const std::uint8_t* const needs =
        (goes_up ? staged_needs_.data() : needs_of(transfer.to.rank())) +
        transfer.gate.plane * gating_.key_blocks;
    const std::int64_t first = transfer.gate.first_token;
    for_each_block({first, first + transfer.bytes / size}, gating_.block_rows,
                   [&](std::int64_t block, TokenRange part) {
                     if (needs[block] != 0) {
                       add(transfer, (part.begin - first) * size, part.size() * size);
                     }
                   });
  }
  end_piece();
  queue.copy(copies_);
  if (!small_.empty()) {
    strided_.clear();
    append_strided(small_, strided_);
    queue.gather(strided_);
  }
}

void Transfers::enqueue(std::span<const Series> downloads, device::Queue& queue) {
  strided_.clear();
  for (const auto& [first, rows, from_period_bytes, to_period_bytes] : downloads) {
    count(first, rows * first.bytes);
    strided_.push_back({.to = memories_.resolve(first.to),
                        .from = memories_.resolve(first.from),
                        .rows = static_cast<std::size_t>(rows),
                        .row_bytes = static_cast<std::size_t>(first.bytes),
                        .stride_bytes = static_cast<std::size_t>(from_period_bytes),
                        .gap_bytes = static_cast<std::size_t>(to_period_bytes - first.bytes)});
  }
  queue.gather(strided_);
}

void Transfers::count(std::span<const Transfer> transfers, std::span<const Series> downloads) {
  for (const Transfer& transfer : transfers) {
    count(transfer, transfer.bytes);
  }
  for (const Series& series : downloads) {
    count(series.first, series.count * series.first.bytes);
  }
}

void Transfers::count(const Transfer& transfer, std::int64_t bytes) {
  if (transfer.to.rank() != rank_) {
    carried_[transfer.to.rank()].pushed_bytes += bytes;
  } else if (transfer.from.rank() != rank_) {
    carried_[transfer.from.rank()].pulled_bytes += bytes;
  }
}

void Transfers::add(const Transfer& transfer, std::int64_t skipped_bytes, std::int64_t bytes) {
  count(transfer, bytes);
  std::byte* const to = memories_.resolve(transfer.to) + skipped_bytes;
  const std::byte* const from = memories_.resolve(transfer.from) + skipped_bytes;
  // Two allocations can lie side by side, but a copy must stay within one.
  const bool same_memories = piece_begun_by_ != nullptr &&
                             piece_begun_by_->from.rank() == transfer.from.rank() &&
                             piece_begun_by_->to.rank() == transfer.to.rank();
  if (!same_memories || piece_.to + piece_.bytes != to || piece_.from + piece_.bytes != from) {
    end_piece();
    piece_ = {to, from, 0};
    piece_begun_by_ = &transfer;
  }
  piece_.bytes += bytes;
}

void Transfers::end_piece() {
  const Transfer* const transfer = std::exchange(piece_begun_by_, nullptr);
  if (transfer == nullptr) {
    return;
  }
  if (transfer->from.space() == plan::Space::Staging && piece_.bytes <= device::kSmallCopyBytes) {
    if (piece_.bytes > small_allowance_bytes_) {
      small_.push_back({transfer->from.rank(), piece_});
      return;
    }
    small_allowance_bytes_ -= piece_.bytes;
  }
  copies_.push_back(piece_);
}

}  // namespace seqweave::runtime
