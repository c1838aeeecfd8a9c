#include <algorithm>
#include <numeric>

#include "topology/cards.hpp"
#include "topology/pasted_table.hpp"

namespace seqweave {
namespace {

/// The one table of a kind, or null. The same table may have been pasted twice.
const PastedTable* only_table(const std::vector<PastedTable>& tables, bool peer_access) {
  const PastedTable* found = nullptr;
  for (const PastedTable& table : tables) {
    if (table.gpus != tables.front().gpus) {
      fail_at_line(table.line, "has {} GPUs; expected the {} of line {}, from the same machine",
                   table.gpus, tables.front().gpus, tables.front().line);
    }
    if (table.is_peer_access != peer_access) {
      continue;
    }
    if (found != nullptr &&
        !std::ranges::equal(table.rows, found->rows, {}, &PastedTable::Row::cells,
                            &PastedTable::Row::cells)) {
      fail_at_line(table.line, "begins a table that differs from that of line {}; expected one",
                   found->line);
    }
    found = &table;
  }
  return found;
}

/// By GPU, the first device that it reaches over cells that `join`, through NICs too.
std::vector<int> group_gpus(const PastedTable& table, bool (*join)(const std::string&)) {
  std::vector<int> groups(table.devices.size());
  std::iota(groups.begin(), groups.end(), 0);
  for (int gpu = 0; gpu < table.gpus; ++gpu) {
    for (std::size_t other = 0; other < groups.size(); ++other) {
      if (join(table.rows[gpu].cells[other]) && groups[gpu] != groups[other]) {
        const int kept = std::min(groups[gpu], groups[other]);
        const int dropped = std::max(groups[gpu], groups[other]);
        std::ranges::replace(groups, dropped, kept);
      }
    }
  }
  groups.resize(table.gpus);
  return groups;
}

/// By GPU, the first with the same NUMA affinity, or else the same CPUs. Empty if a row lacks it.
std::vector<int> group_by_affinity(const PastedTable& table) {
  for (int column = std::min(table.affinity_columns, 2) - 1; column >= 0; --column) {
    std::vector<std::string> values;
    for (int gpu = 0; gpu < table.gpus; ++gpu) {
      // A blank cell shifts the later ones to the left, but those are N/A on such machines.
      const std::vector<std::string>& affinities = table.rows[gpu].affinities;
      if (column < std::ssize(affinities) && affinities[column] != "N/A") {
        values.push_back(affinities[column]);
      }
    }
    if (std::ssize(values) == table.gpus) {
      std::vector<int> groups(table.gpus);
      std::ranges::transform(values, groups.begin(), [&](const std::string& value) {
        return static_cast<int>(std::ranges::find(values, value) - values.begin());
      });
      return groups;
    }
  }
  return {};
}

void place_gpus(const PastedTable& paths, TopologyData& node) {
  const auto same_switch = [](const std::string& cell) { return cell == "PIX" || cell == "PXB"; };
  const auto same_socket = [](const std::string& cell) {
    return cell != "SYS" && cell != "SOC" && nvlinks_of(cell) == 0;
  };
  // Some machines print SYS between GPUs of one NUMA node, and NVLink hides the PCIe path.
  std::vector<int> sockets = group_by_affinity(paths);
  if (sockets.empty()) {
    sockets = group_gpus(paths, same_socket);
  }
  const std::vector<int> uplinks = group_gpus(paths, same_switch);
  for (int gpu = 0; gpu < paths.gpus; ++gpu) {
    node.sites[gpu].socket = sockets[gpu];
    node.sites[gpu].uplink = uplinks[gpu];
    for (int peer = 0; peer < paths.gpus; ++peer) {
      node.connection(gpu, peer).nvlinks = nvlinks_of(paths.rows[gpu].cells[peer]);
    }
  }
}

}  // namespace

Topology Topology::from_nvidia_smi(std::string_view text, int nodes,
                                   const std::optional<std::string>& card) {
  const std::vector<PastedTable> tables = find_tables(text);
  if (tables.empty()) {
    fail(
        "the nvidia-smi text has no line that begins with the column GPU0; expected the output of "
        "`nvidia-smi topo -m`, with its header");
  }
  const PastedTable* const paths = only_table(tables, false);
  const PastedTable* const peers = only_table(tables, true);
  const int gpus = tables.front().gpus;
  TopologyData node;
  node.connections.resize(static_cast<std::size_t>(gpus) * gpus);
  for (int gpu = 0; gpu < gpus; ++gpu) {
    node.sites.push_back({.uplink = gpu, .device = gpu});
  }
  if (paths != nullptr) {
    place_gpus(*paths, node);
  } else {
    node.notes.emplace_back(
        "One socket, no switch and no NVLink are assumed: add the output of `nvidia-smi topo -m`.");
  }

  constexpr int kMostA100Links = 12;
  const int most_links = std::ranges::max(node.connections, {}, &Connection::nvlinks).nvlinks;
  const Card& gpu = find_card(card.value_or(most_links > kMostA100Links ? "h100" : "a100"));
  node.device_name = gpu.name;
  node.rates = estimate_rates(gpu, gpu.pcie_generation);
  if (!card) {
    node.notes.push_back(
        fmt::format("The text does not name the card, so {} on PCIe {} is assumed.", gpu.name,
                    gpu.pcie_generation));
  }

  bool access_assumed = false;
  for (int sender = 0; sender < gpus; ++sender) {
    node.sites[sender].processors = gpu.multiprocessors;
    for (int receiver = 0; receiver < gpus; ++receiver) {
      Connection& connection = node.connection(sender, receiver);
      connection.peer_access = peers != nullptr ? peers->rows[sender].cells[receiver] == "OK"
                                                : connection.nvlinks > 0 || gpu.peer_access;
      access_assumed |= peers == nullptr && sender != receiver && connection.nvlinks == 0;
    }
  }
  if (access_assumed) {
    node.notes.push_back(fmt::format(
        "Peer access over PCIe is assumed to be {}: add the output of `nvidia-smi topo -p2p r`.",
        gpu.peer_access ? "on" : "off"));
  }

  const int nics = paths != nullptr ? static_cast<int>(paths->devices.size()) - gpus : 0;
  if (nics > 0) {
    node.rates.nic_gb_per_s = kRdmaNicGbPerS;
  }
  if (nodes > 1) {
    node.notes.push_back(
        fmt::format("The text gives no speed for the network, so {} GB/s a NIC is assumed.",
                    node.rates.nic_gb_per_s));
  }
  return make_cluster(node, nodes, std::max(nics, 1));
}

}  // namespace seqweave
