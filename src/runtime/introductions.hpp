#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/fail.hpp"
#include "device/context.hpp"
#include "seqweave/bootstrap.hpp"
#include "transport/routing.hpp"
#include "transport/shm_folder.hpp"
#include "transport/transport.hpp"

// What ranks tell each other through the bootstrap, before they have a board.

namespace seqweave::runtime {

template <std::size_t Size>
struct Text {
  std::array<char, Size> letters{};
  std::size_t length = 0;

  void set(std::string_view text) { length = text.copy(letters.data(), Size); }
  std::string_view view() const { return {letters.data(), length}; }
};

struct Introduction {
  Text<512> error;
  std::uint64_t machine = 0;
  std::uint64_t host = 0;      ///< The same for ranks that can share memory.
  std::uint64_t loopback = 0;  ///< The same for ranks that share a loopback interface.
  std::uint64_t process = 0;
  std::optional<std::int64_t> node;  ///< The caller's label.
  int pid = 0;
  int processors = 0;
  DeviceKind device = DeviceKind::Cpu;
  transport::Choice choice;
  transport::Routing routing = transport::Routing::Never;
  transport::ShmFolder shm;
  Text<16> uuid;
};

template <class Record>
std::vector<Record> all_gather(const Bootstrap& bootstrap, const Record& mine) {
  if (bootstrap.size == 1) {
    return {mine};
  }
  const std::vector<std::byte> bytes = bootstrap.all_gather(std::as_bytes(std::span(&mine, 1)));
  std::vector<Record> all(bootstrap.size);
  if (bytes.size() != all.size() * sizeof(Record)) {
    fail("the bootstrap's all_gather returned {} bytes; expected {} from each of {} ranks",
         bytes.size(), sizeof(Record), all.size());
  }
  std::memcpy(static_cast<void*>(all.data()), bytes.data(), bytes.size());
  return all;
}

/// Exchanges the record that `write` fills in, or its error, so that no rank is left waiting.
template <class Record, class Write>
std::vector<Record> confer(const Bootstrap& bootstrap, const Write& write) {
  Record mine{};
  try {
    write(mine);
  } catch (const std::exception& error) {
    mine.error.set(error.what());
    all_gather(bootstrap, mine);
    throw;
  }
  std::vector<Record> all = all_gather(bootstrap, mine);
  for (std::size_t rank = 0; rank < all.size(); ++rank) {
    if (all[rank].error.length > 0) {
      fail<GroupError>("rank {} could not join the group: {}", rank, all[rank].error.view());
    }
  }
  return all;
}

/// Collective: this rank's place among those that run on the same cores.
device::Share share_of_cores(const Bootstrap& bootstrap);

/// Collective. Throws on every rank unless the ranks can form a group.
std::vector<Introduction> introduce(const Bootstrap& bootstrap, device::Context& context,
                                    transport::Choice choice, std::optional<std::int64_t> node);

/// Answers the other ranks' `introduce`, which then throws with `reason`.
void decline(const Bootstrap& bootstrap, std::string_view reason);

/// By rank, numbered from 0 in the order of their first ranks.
std::vector<int> number_nodes(const std::vector<Introduction>& all);

bool in_one_process(const std::vector<Introduction>& all);

/// Why some rank's /dev/shm is too small for NCCL, and the cure; empty if none is.
std::string find_nccl_shortage(const std::vector<Introduction>& all, int nccl_version);

}  // namespace seqweave::runtime
