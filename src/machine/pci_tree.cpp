#include "machine/position.hpp"

#if __has_include(<hwloc.h>)
#include <hwloc.h>
#endif

#if defined(HWLOC_API_VERSION) && HWLOC_API_VERSION >> 16 == 2

#include <map>
#include <memory>

#include "transport/library.hpp"

namespace seqweave::machine {
namespace {

struct Branch {
  int socket = 0;
  PciAddress uplink = 0;
};

struct Tree {
  std::map<PciAddress, Branch> devices;
  int rdma_nics = 0;
  std::string problem;
};

template <class Attributes>
PciAddress address_of(const Attributes& pci) {
  return pci_address(pci.domain, pci.bus, pci.dev);
}

Branch climb(hwloc_obj_t device) {
  Branch branch{.uplink = address_of(device->attr->pcidev)};
  for (hwloc_obj_t above = device->parent; above != nullptr; above = above->parent) {
    if (above->type == HWLOC_OBJ_BRIDGE &&
        above->attr->bridge.upstream_type == HWLOC_OBJ_BRIDGE_PCI) {
      // The last of these is the root port. Several may be functions of one device, so the bus
      // below names it.
      const auto& below = above->attr->bridge.downstream.pci;
      branch.uplink = pci_address(below.domain, below.secondary_bus, 0);
    } else if (above->type == HWLOC_OBJ_PACKAGE) {
      branch.socket = static_cast<int>(above->logical_index);
    }
  }
  return branch;
}

/// The library is loaded at run time, so that a wheel imports where it is missing.
void read_tree(Tree& tree) {
  const transport::Library library("libhwloc.so.15", "hwloc 2 (libhwloc15 in Debian)");
  decltype(&hwloc_topology_init) create = nullptr;
  decltype(&hwloc_topology_destroy) destroy = nullptr;
  decltype(&hwloc_topology_set_flags) set_flags = nullptr;
  decltype(&hwloc_topology_set_io_types_filter) set_filter = nullptr;
  decltype(&hwloc_topology_load) load = nullptr;
  decltype(&hwloc_get_obj_by_depth) find = nullptr;
  library.fetch(create, "hwloc_topology_init");
  library.fetch(destroy, "hwloc_topology_destroy");
  library.fetch(set_flags, "hwloc_topology_set_flags");
  library.fetch(set_filter, "hwloc_topology_set_io_types_filter");
  library.fetch(load, "hwloc_topology_load");
  library.fetch(find, "hwloc_get_obj_by_depth");

  hwloc_topology_t machine = nullptr;
  if (create(&machine) != 0) {
    fail<DeviceError>("hwloc failed to start");
  }
  const std::unique_ptr<hwloc_topology, decltype(destroy)> owner(machine, destroy);
  // Ranks that are confined to different cores must still number the sockets alike.
  if (set_flags(machine, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED) != 0 ||
      set_filter(machine, HWLOC_TYPE_FILTER_KEEP_IMPORTANT) != 0 || load(machine) != 0) {
    fail<DeviceError>("hwloc could not read this machine");
  }
  for (hwloc_obj_t device = find(machine, HWLOC_TYPE_DEPTH_PCI_DEVICE, 0); device != nullptr;
       device = device->next_cousin) {
    tree.devices.emplace(address_of(device->attr->pcidev), climb(device));
  }
  for (hwloc_obj_t device = find(machine, HWLOC_TYPE_DEPTH_OS_DEVICE, 0); device != nullptr;
       device = device->next_cousin) {
    tree.rdma_nics += device->attr->osdev.type == HWLOC_OBJ_OSDEV_OPENFABRICS ? 1 : 0;
  }
}

Tree try_to_read_tree() {
  Tree tree;
  try {
    read_tree(tree);
  } catch (const DeviceError& error) {
    tree.problem = error.what();
  }
  return tree;
}

}  // namespace

std::string ask_hwloc(Position& position) {
  static const Tree tree = try_to_read_tree();
  position.rdma_nics = tree.rdma_nics;
  if (!tree.problem.empty() || position.kind == DeviceKind::Cpu) {
    return tree.problem;
  }
  const auto found = tree.devices.find(position.address);
  if (found == tree.devices.end()) {
    return "hwloc does not see the GPU on a PCI bus, as happens in some containers";
  }
  position.in_tree = true;
  position.socket = found->second.socket;
  position.uplink = found->second.uplink;
  return {};
}

}  // namespace seqweave::machine

#else

std::string seqweave::machine::ask_hwloc(Position& /*position*/) {
  return "this build was made without hwloc 2's header (libhwloc-dev in Debian)";
}

#endif
