#include "engine_support/cases.hpp"

#include <unistd.h>

#include <map>
#include <numeric>
#include <random>

#include "base/arithmetic.hpp"
#include "planner/schedule.hpp"
#include "problem/placement_data.hpp"
#include "transport/transport.hpp"
#include "verify/verify.hpp"

namespace seqweave::testing {
namespace {

/// Gives the ranks their numbers of tokens, in the order that `permute` leaves them in.
template <class Permute>
Placement dealt(const Case& given, const Permute& permute) {
  PlacementData data{std::vector<std::int32_t>(given.tokens()), {0}};
  std::iota(data.tokens.begin(), data.tokens.end(), 0);
  permute(data.tokens);
  for (const Holding& holding : given.holdings) {
    data.edges.push_back(data.edges.back() + holding.tokens);
  }
  return finish_placement(data);
}

}  // namespace

Case Case::even(int ranks, std::int64_t tokens_each, std::int64_t heads, std::int64_t head_dim) {
  return {.shape = {.heads = heads, .head_dim = head_dim},
          .holdings = std::vector<Holding>(ranks, {.tokens = tokens_each})};
}

Case Case::random(std::uint64_t seed, std::int64_t most_tokens_each) {
  std::mt19937_64 generator(seed);
  const auto up_to = [&](std::int64_t most) {
    return 1 + static_cast<std::int64_t>(generator() % most);
  };
  const auto one_in = [&](std::int64_t odds) { return up_to(odds) == 1; };
  Case drawn;
  drawn.shape = {.batch = up_to(2),
                 .heads = up_to(7),
                 .head_dim = 8 * up_to(3),
                 .text_tokens = one_in(2) ? up_to(40) : 0,
                 .type = one_in(2) ? ElementType::BFloat16 : ElementType::Float16,
                 .wants_lse = one_in(2)};
  drawn.shape.text_padded = drawn.shape.text_tokens > 0 && one_in(2);
  for (std::int64_t rank = up_to(6); rank > 0; --rank) {
    drawn.holdings.push_back({one_in(6) ? 0 : up_to(most_tokens_each), !one_in(4), one_in(3)});
  }
  if (drawn.tokens() > 0 && !one_in(4)) {
    const std::uint64_t mask_seed = generator();
    const double density = 0.15 * static_cast<double>(up_to(5));
    const std::int64_t query_size = 16 * up_to(8);
    drawn.draw_mask(mask_seed, density, query_size, 7 + up_to(100));
  }
  if (one_in(3)) {
    drawn.placement = dealt(drawn, [&](std::vector<std::int32_t>& all) {
      for (int cut = 0; cut < 4 && drawn.tokens() > 0; ++cut) {
        std::reverse(all.begin(), all.begin() + up_to(drawn.tokens()));
      }
    });
  }
  return drawn;
}

void Case::draw_mask(std::uint64_t seed, double density, std::int64_t query_size,
                     std::int64_t key_size) {
  query_block = query_size;
  key_block = key_size;
  const std::array extents = {shape.batch, shape.heads, ceil_div(tokens(), query_size),
                              ceil_div(tokens(), key_size)};
  std::mt19937 generator(seed);
  keep.resize(shape.planes() * extents[2] * extents[3]);
  std::ranges::generate(keep, [&] { return static_cast<double>(generator()) < density * 0x1p32; });
  mask = BlockMask::from_dense(keep, extents, query_size, key_size);
}

void Case::draw_islands(std::uint64_t seed, std::int64_t block) {
  query_block = key_block = block;
  const std::int64_t blocks = ceil_div(tokens(), block);
  std::mt19937 generator(seed);
  const auto one_in = [&](std::int64_t odds) { return generator() % odds == 0; };
  keep.clear();
  for (int plane = 0; plane < shape.planes(); ++plane) {
    const bool is_whole = one_in(5);
    const bool is_thinned = one_in(2);
    std::vector<std::int64_t> islands = {0};
    while (std::ssize(islands) < blocks) {
      const std::int64_t fresh = one_in(6) ? 0 : std::ssize(islands);
      islands.push_back(!is_whole && one_in(1 + blocks / 5) ? fresh : islands.back());
    }
    for (const std::int64_t of_query : islands) {
      for (const std::int64_t of_key : islands) {
        keep.push_back(of_query == of_key && !(is_thinned && one_in(4)) ? 1 : 0);
      }
    }
  }
  mask = BlockMask::from_dense(keep, {shape.batch, shape.heads, blocks, blocks}, block, block);
}

void Case::scatter(std::uint64_t seed) {
  placement = dealt(*this, [&](std::vector<std::int32_t>& all) {
    std::ranges::shuffle(all, std::mt19937_64(seed));
  });
}

std::int64_t Case::tokens() const {
  return std::transform_reduce(holdings.begin(), holdings.end(), std::int64_t{0}, std::plus(),
                               [](const Holding& holding) { return holding.tokens; });
}

std::vector<std::int32_t> Case::tokens_of(int rank) const {
  if (placement) {
    return {placement->indices(rank).begin(), placement->indices(rank).end()};
  }
  std::int64_t first = 0;
  for (int earlier = 0; earlier < rank; ++earlier) {
    first += holdings[earlier].tokens;
  }
  std::vector<std::int32_t> own(holdings[rank].tokens);
  std::iota(own.begin(), own.end(), first);
  return own;
}

bool Case::keeps(int plane, std::int64_t query, std::int64_t key) const {
  const std::int64_t row = plane * ceil_div(tokens(), query_block) + query / query_block;
  return keep.empty() || keep[row * ceil_div(tokens(), key_block) + key / key_block] != 0;
}

std::int64_t Case::kept_pairs() const {
  const std::int64_t tokens = this->tokens();
  const std::int64_t text = shape.text_tokens;
  std::int64_t kept = shape.planes() * text * (2 * tokens + text);
  for (int plane = 0; plane < shape.planes(); ++plane) {
    const std::int64_t rows = keep.empty() ? tokens : query_block;
    const std::int64_t columns = keep.empty() ? tokens : key_block;
    for (std::int64_t query = 0; query < tokens; query += rows) {
      for (std::int64_t key = 0; key < tokens; key += columns) {
        const std::int64_t area = std::min(rows, tokens - query) * std::min(columns, tokens - key);
        kept += keeps(plane, query, key) ? area : 0;
      }
    }
  }
  return kept;
}

Case hunyuan_layer(int ranks, const std::vector<masks::Extent>& shapes) {
  Case layer = Case::even(ranks, 0, 24, 128);
  std::vector<masks::Extent> windows(24);
  for (std::size_t head = 0; head < windows.size(); ++head) {
    windows[head] = shapes[head % shapes.size()];
  }
  layer.mask = masks::sliding_tile({30, 48, 80}, {6, 8, 8}, windows);
  layer.placement = Placement::contiguous(115200, ranks, layer.mask);
  layer.shape.text_tokens = 256;
  for (int rank = 0; rank < ranks; ++rank) {
    layer.holdings[rank].tokens = std::ssize(layer.placement->indices(rank));
  }
  return layer;
}

bool is_cut_into_islands(const Case& given, const Fabric& fabric) {
  const Problem problem = given.problem();
  const planner::Schedule schedule =
      planner::Planner(problem, fabric, {planner::Strategy::Hybrid}).schedule();
  return std::ssize(schedule.patches) > given.shape.planes();
}

plan::Plan proved_plan(const Problem& problem, const Fabric& fabric, planner::Strategy strategy) {
  plan::Plan plan = planner::make_plan(problem, fabric, {strategy}).plan;
  verify::verify(problem, plan);
  return plan;
}

transport::SharedBuffer make_shared_board(int ranks) {
  const auto host = device::open_context(Device{});
  return transport::make_host_transport(*host)->allocate(runtime::Board::bytes(ranks));
}

device::Memory make_board_memory(int ranks) { return make_shared_board(ranks).memory; }

Fabric with_routers(Fabric fabric) {
  fabric.has_routers = true;
  return fabric;
}

runtime::Board seat(const device::Memory& memory, int rank, int ranks) {
  return {memory, rank, std::vector(ranks, getpid()), {}};
}

Fabric mixed_fabric(int ranks, std::uint64_t seed) {
  Fabric fabric = Fabric::uniform(ranks, 1, Route::Direct);
  std::mt19937 generator(seed);
  for (int from = 0; from < ranks; ++from) {
    for (int to = 0; to < ranks; ++to) {
      if (from != to && generator() % 2 == 0) {
        fabric.routes[from * ranks + to] = Route::Staged;
      }
    }
    fabric.sockets.push_back(static_cast<int>(generator() % 2));
  }
  return fabric;
}

Fabric scattered_nodes(int ranks, std::uint64_t seed, Route between) {
  std::mt19937 generator(seed);
  const std::uint32_t most = 2 + generator() % 3;
  std::map<std::uint32_t, int> numbers;
  std::vector<int> nodes(ranks);
  for (int& node : nodes) {
    node = numbers.emplace(generator() % most, numbers.size()).first->second;
  }
  return Fabric::of_nodes(nodes, 1, generator() % 2 == 0 ? Route::Direct : Route::Staged, between);
}

Fabric posing_nodes(int ranks, std::uint64_t seed) {
  Fabric fabric = mixed_fabric(ranks, seed);
  fabric.nodes = scattered_nodes(ranks, seed, Route::Direct).nodes;
  return fabric;
}

Fabric any_fabric(int ranks, std::uint64_t seed) {
  if (seed % 5 == 4) {
    return posing_nodes(ranks, seed);
  }
  return seed % 3 == 0 ? mixed_fabric(ranks, seed)
                       : scattered_nodes(ranks, seed, seed % 3 == 1 ? Route::Put : Route::Message);
}

Fabric cluster(int nodes, int ranks_each, Route between, int processors) {
  std::vector<int> node_of;
  for (int node = 0; node < nodes; ++node) {
    node_of.insert(node_of.end(), ranks_each, node);
  }
  return Fabric::of_nodes(node_of, processors, Route::Direct, between);
}

}  // namespace seqweave::testing
