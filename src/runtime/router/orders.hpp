#pragma once

#include <array>
#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "runtime/program.hpp"

/// What a rank tells its router, and its form on the socket between them.
namespace seqweave::runtime::orders {

/// Comes first, once.
struct Join {
  int rank = 0;
  Device device;
  std::vector<char> uuid;
  transport::Handle board;
  std::vector<int> processes;  ///< As for the board.
  std::vector<Route> routes;   ///< As in the fabric.
};

/// Let go of all memories, and open these, by rank. Comes only when no job is left.
struct Open {
  std::vector<Handles> handles;
};

/// An instruction of the send or receive lane. Its waits and its signal are sequences.
struct Step {
  std::vector<Signal> waits;
  std::vector<Transfer> transfers;
  std::vector<Series> series;
  std::uint64_t sequence = 0;
};

constexpr std::array kRoutedLanes = {plan::Lane::Send, plan::Lane::Receive};

/// The router's part of one call. A program keeps it encoded, and it is sent whole each time, which
/// leaves the router nothing to remember or to forget.
struct Job {
  std::uint64_t call = 0;
  Gating gating;
  std::array<std::vector<Step>, kRoutedLanes.size()> lanes;
};

using Order = std::variant<Join, Open, Job>;

std::vector<std::byte> encode(Order order);
/// Changes the call of an encoded job.
void set_call(std::span<std::byte> job, std::uint64_t call);
/// Removes the first order from `received`, if all of it is there.
std::optional<Order> take(std::vector<std::byte>& received);

}  // namespace seqweave::runtime::orders
