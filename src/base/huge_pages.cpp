#include "base/huge_pages.hpp"

#include <sys/mman.h>

#include <memory>

namespace seqweave {
namespace {

class HugePages : public std::pmr::memory_resource {
  void* do_allocate(std::size_t bytes, std::size_t /*alignment*/) override {
    constexpr std::size_t kPageBytes = 2 << 20;
    void* const block = ::operator new(bytes);
    void* first_page = block;
    if (std::align(kPageBytes, kPageBytes, first_page, bytes) != nullptr) {
      // A kernel that refuses gives small pages, which hold the same.
      madvise(first_page, bytes - bytes % kPageBytes, MADV_HUGEPAGE);
    }
    return block;
  }

  void do_deallocate(void* block, std::size_t /*bytes*/, std::size_t /*alignment*/) override {
    ::operator delete(block);
  }

  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }
};

}  // namespace

std::pmr::memory_resource* huge_pages() {
  static HugePages resource;
  return &resource;
}

}  // namespace seqweave
