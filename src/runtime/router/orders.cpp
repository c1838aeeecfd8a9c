#include "runtime/router/orders.hpp"

#include <algorithm>
#include <cstring>

#include "base/fail.hpp"

namespace seqweave::runtime::orders {
namespace {

/// Rises with every change to an order or to the board.
constexpr std::uint32_t kVersion = 2;

struct Head {
  std::uint32_t version;
  std::uint32_t kind;   ///< The index in `Order`.
  std::uint64_t bytes;  ///< With the head.
};

auto fields(Join& join) {
  return std::tie(join.rank, join.device, join.uuid, join.board, join.processes, join.routes);
}
auto fields(Open& open) { return std::tie(open.handles); }
auto fields(Step& step) { return std::tie(step.waits, step.transfers, step.series, step.sequence); }
auto fields(Job& job) { return std::tie(job.call, job.gating, job.lanes[0], job.lanes[1]); }

/// Shows `visit` the bytes of a value, piece by piece, for it to read or to fill.
template <class Value, class Visit>
void walk(Value& value, const Visit& visit) {
  if constexpr (std::is_trivially_copyable_v<Value>) {
    visit(std::as_writable_bytes(std::span(&value, 1)));
  } else if constexpr (requires { value.resize(0); }) {
    std::size_t count = value.size();
    walk(count, visit);
    value.resize(count);
    if constexpr (std::is_trivially_copyable_v<typename Value::value_type>) {
      visit(std::as_writable_bytes(std::span(value)));
    } else {
      for (auto& element : value) {
        walk(element, visit);
      }
    }
  } else {
    std::apply([&](auto&... field) { (walk(field, visit), ...); }, fields(value));
  }
}

}  // namespace

std::vector<std::byte> encode(Order order) {
  std::vector<std::byte> bytes(sizeof(Head));
  const auto append = [&](std::span<std::byte> piece) {
    bytes.resize(bytes.size() + piece.size());
    std::ranges::copy(piece, bytes.end() - std::ssize(piece));
  };
  std::visit([&](auto& body) { walk(body, append); }, order);
  const Head head = {kVersion, static_cast<std::uint32_t>(order.index()), bytes.size()};
  std::memcpy(bytes.data(), &head, sizeof(head));
  return bytes;
}

void set_call(std::span<std::byte> job, std::uint64_t call) {
  // It is the first of a job's fields.
  std::memcpy(job.subspan(sizeof(Head), sizeof(call)).data(), &call, sizeof(call));
}

std::optional<Order> take(std::vector<std::byte>& received) {
  Head head{};
  if (received.size() < sizeof(head)) {
    return std::nullopt;
  }
  std::memcpy(&head, received.data(), sizeof(head));
  if (head.version != kVersion) {
    fail<Error>("its orders have version {}; expected {}, from the same build of seqweave",
                head.version, kVersion);
  }
  if (received.size() < head.bytes) {
    return std::nullopt;
  }
  Order order = std::array<Order, std::variant_size_v<Order>>{Join(), Open(), Job()}.at(head.kind);
  auto next = received.begin() + sizeof(head);
  const auto fill = [&](std::span<std::byte> piece) {
    next = std::ranges::copy_n(next, std::ssize(piece), piece.begin()).in;
  };
  std::visit([&](auto& body) { walk(body, fill); }, order);
  received.erase(received.begin(), next);
  return order;
}

}  // namespace seqweave::runtime::orders
