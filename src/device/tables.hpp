#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <type_traits>
#include <vector>

#include "device/context.hpp"

namespace seqweave::device {

/// One table of a `Tables`.
template <class Entry>
class Table {
 public:
  Table() = default;

  /// On the device. Null if it is empty or the tables are not loaded; each load may move it.
  Entry* data() const {
    return size_ == 0 || *block_ == nullptr
               ? nullptr
               : reinterpret_cast<Entry*>(block_->get() + offset_bytes_);
  }
  /// The tables must be loaded.
  std::span<Entry> entries() const { return {data(), size_}; }
  int size() const { return static_cast<int>(size_); }

 private:
  friend class Tables;

  Table(std::shared_ptr<const Memory> block, std::size_t offset_bytes, std::size_t size)
      : block_(std::move(block)), offset_bytes_(offset_bytes), size_(size) {}

  std::shared_ptr<const Memory> block_;
  std::size_t offset_bytes_ = 0;
  std::size_t size_ = 0;
};

/// The tables of a set of launches. They go to the device in one copy, and the host keeps them, so
/// that they can make room there and come back. What kernels wrote to them is then lost.
class Tables {
 public:
  /// Only while they are not loaded. Entries that are moved in are copied once, by the next load.
  template <class Entry>
  Table<Entry> add(std::vector<Entry> entries) {
    static_assert(std::is_trivially_copyable_v<Entry> && kAlignmentBytes % alignof(Entry) == 0);
    const auto owner = std::make_shared<const std::vector<Entry>>(std::move(entries));
    return {loaded_, append(std::as_bytes(std::span(*owner)), owner), owner->size()};
  }

  /// Makes them ready for the later work of `reader`, unless they are loaded already.
  void load(Context& context, Queue& reader);
  /// No queued work may still use them.
  void unload() { loaded_->reset(); }

  /// On the host, and on the device too while they are loaded.
  std::int64_t bytes() const { return bytes_; }

 private:
  static constexpr std::int64_t kAlignmentBytes = 16;

  struct Part {
    std::size_t offset_bytes;
    std::span<const std::byte> bytes;
    std::shared_ptr<const void> owner;
  };

  /// Returns where the bytes begin.
  std::size_t append(std::span<const std::byte> bytes, std::shared_ptr<const void> owner);
  void join_parts();

  std::int64_t bytes_ = 0;
  std::vector<Part> parts_;  ///< Not yet in `contents_`, which would move each time that it grew.
  std::vector<std::byte> contents_;
  std::shared_ptr<Memory> loaded_ = std::make_shared<Memory>();
};

}  // namespace seqweave::device
