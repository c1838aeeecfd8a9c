#include "cli/doctor.hpp"

#include <dlfcn.h>
#include <glob.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>

#include "base/fail.hpp"
#include "cli/doctor_text.hpp"
#include "cli/trial.hpp"
#include "device/context.hpp"
#include "machine/calibration.hpp"
#include "machine/position.hpp"
#include "transport/nccl/version.hpp"
#include "transport/shm_folder.hpp"

namespace seqweave::cli {
namespace {

using Json = nlohmann::ordered_json;

/// The folder that holds a library: empty for the library path, or that of the wheel which PyTorch
/// brought into the Python environment of this program.
std::optional<std::string> find_library(const std::string& package, const char* file) {
  if (dlopen(file, RTLD_LAZY) != nullptr) {
    return "";
  }
  std::error_code unknown;
  const auto programs = std::filesystem::read_symlink("/proc/self/exe", unknown).parent_path();
  const auto pattern = programs / "../lib/python3*/*-packages/nvidia" / package / "lib" / file;
  glob_t matches{};
  std::optional<std::string> folder;
  if (glob(pattern.c_str(), 0, nullptr, &matches) == 0) {
    folder = std::filesystem::path(matches.gl_pathv[0]).parent_path();
  }
  globfree(&matches);
  return folder;
}

const char* advice_on(const std::string& transport, bool processes) {
  if (transport == "ipc") {
    return "Groups will stage through the host, as GeForce cards must. On other cards, check "
           "`nvidia-smi topo -p2p r` and the PCIe ACS and IOMMU settings.";
  }
  if (transport == "nccl") {
    return "GPUs of several nodes need it, or nvshmem. Check that NCCL is 2.18 or later and built "
           "for this driver's CUDA; NCCL_DEBUG=WARN makes it say more.";
  }
  if (transport == "nvshmem") {
    return "Use nccl between nodes, which is the default. Or check that NVSHMEM is built for this "
           "driver's CUDA; NVSHMEM_DEBUG=WARN makes it say more.";
  }
  return processes ? "Processes share memory through /proc, which must be mounted, and on one GPU "
                     "they need its default compute mode. On a busy machine, raise --timeout."
                   : "Check the free memory of the host and the devices, and `ulimit -l`.";
}

/// Runs the checks, each of which adds to one report whether it passes or not.
class Examination {
 public:
  explicit Examination(const DoctorFlags& flags) : timeout_seconds_(flags.timeout_seconds) {
    const int gpus = flags.device == "cpu" ? 0 : device::cuda_device_count();
    for (int ordinal = 0; ordinal < gpus; ++ordinal) {
      devices_.push_back({DeviceKind::Cuda, ordinal});
    }
    if (gpus == 0) {
      devices_.emplace_back();
    }
    if (gpus == 0 && flags.device != "cpu") {
      // Opening the first GPU says why there is none.
      attempt(
          flags.device == "cuda", "no GPU can be used",
          "Check nvidia-smi, CUDA_VISIBLE_DEVICES and, in a container, --gpus all. CPU ranks and "
          "`seqweave plan` work without one.",
          [] { device::open_context({DeviceKind::Cuda, 0}); });
    }
  }

  Json run() && {
    Progress progress;
    progress.begin("looking at the devices");
    list_devices();
    list_libraries();
    progress.begin("timing copies and the kernel");
    attempt(true, "calibration failed",
            "If the file cannot be written, set SEQWEAVE_CALIBRATION to a path that can be.", [&] {
              const std::string path = calibrate(devices_.front());
              const std::string name = machine::locate(devices_.front()).name.data();
              report_["calibration"] = {{"path", path},
                                        {"rates", machine::saved_measurements(name)}};
            });
    for (const char* transport : on_gpu() ? std::vector{"staged", "ipc"} : std::vector{"shm"}) {
      try_threads(transport, progress);
    }
    try_processes(on_gpu() ? "staged" : "shm", "", progress);
    for (const auto& [transport, folder] : networks_) {
      try_processes(transport, folder, progress);
    }
    report_["passed"] = std::ranges::none_of(
        report_["problems"], [](const Json& problem) { return problem.at("fatal").get<bool>(); });
    return std::move(report_);
  }

 private:
  bool on_gpu() const { return devices_.front().kind == DeviceKind::Cuda; }

  void complain(bool fatal, const std::string& what, const std::string& advice) {
    report_["problems"].push_back({{"fatal", fatal}, {"what", what}, {"advice", advice}});
  }

  void attempt(bool fatal, const std::string& what, const std::string& advice,
               const std::function<void()>& body) {
    try {
      body();
    } catch (const Error& error) {
      complain(fatal, fmt::format("{}: {}", what, error.what()), advice);
    }
  }

  void list_devices() {
    for (const Device device : devices_) {
      const machine::Position position = machine::locate(device);
      Json entry = {{"device", to_string(device)},
                    {"name", position.name.data()},
                    {"processors", position.processors}};
      if (on_gpu()) {
        entry.update({{"compute_capability", position.compute_capability},
                      {"pci_address", machine::show_address(position.address)},
                      {"pcie_generation", position.pcie_generation},
                      {"pcie_lanes", position.pcie_lanes},
                      {"nvlinks", position.switch_nvlinks + position.direct_nvlinks},
                      {"socket", position.socket}});
      }
      report_["devices"].push_back(entry);
      if (position.pcie_lanes < 16) {
        complain(false,
                 fmt::format("{} has only {} PCIe lanes", to_string(device), position.pcie_lanes),
                 "Unless the card has no more, check its slot and its riser.");
      }
    }
  }

  void note_library(const char* name, const std::string& problem, const char* advice) {
    report_["libraries"][name] = problem.empty();
    if (!problem.empty() && on_gpu()) {
      complain(false, problem, advice);
    }
  }

  void list_libraries() {
    machine::Position position = machine::locate(devices_.front());
    note_library(
        "hwloc", machine::ask_hwloc(position),
        "Plans will not know of PCIe switches. Install hwloc, or give the group a topology "
        "made from `nvidia-smi topo -m`.");
    if (!on_gpu()) {
      return;
    }
    note_library("nvml", machine::ask_nvml(position),
                 "Plans will not know of NVLink. In a container, add utility to "
                 "NVIDIA_DRIVER_CAPABILITIES.");
    for (const auto& [name, file] :
         {std::pair("nccl", transport::kNcclFile), std::pair("nvshmem", "libnvshmem_host.so.3")}) {
      const std::optional<std::string> folder = find_library(name, file);
      note_library(
          name, folder ? "" : fmt::format("{} is not on the library path", file),
          "It matters only between nodes, and Python finds PyTorch's own. For C++ and for this "
          "check, add its folder to LD_LIBRARY_PATH.");
      if (folder) {
        networks_[name] = *folder;
      }
    }
    if (!networks_.contains("nccl")) {
      return;
    }
    const std::string shortage = transport::ShmFolder::inspect().nccl_shortage(
        std::ssize(devices_), transport::find_nccl_version(networks_["nccl"]));
    if (!shortage.empty()) {
      complain(false, shortage, "Until then, groups of several nodes go through the host, slowly.");
    }
  }

  void note_trial(const std::string& transport, const Json& trial) {
    report_["transports"].push_back(trial);
    if (trial.at("passed") != true) {
      complain(true, transport + " gave a wrong answer",
               "Do not use this transport. Check the PCIe ACS and IOMMU settings and the driver.");
    }
  }

  void try_threads(const std::string& transport, Progress& progress) {
    std::vector<Device> devices = devices_;
    devices.resize(std::max<std::size_t>(devices.size(), 2), devices.front());
    progress.begin("moving data over " + transport);
    attempt(transport != "ipc", transport + " does not work", advice_on(transport, false), [&] {
      std::vector<Group> groups =
          Group::local(devices, {.transport = transport, .timeout_seconds = timeout_seconds_});
      note_trial(transport, try_on_threads(groups, progress));
      if (report_["topology"].is_null()) {
        report_["topology"] =
            (on_gpu() ? Topology::detect() : groups.front().topology()).describe();
      }
    });
  }

  void try_processes(const std::string& transport, const std::string& library_folder,
                     Progress& progress) {
    const DoctorFlags flags = {.device = on_gpu() ? "cuda" : "cpu",
                               .timeout_seconds = timeout_seconds_,
                               .twin_transport = transport};
    progress.begin("moving data between processes over " + transport);
    attempt(!networks_.contains(transport), transport + " does not work between processes",
            advice_on(transport, true),
            [&] { note_trial(transport, try_on_processes(flags, library_folder)); });
  }

  double timeout_seconds_;
  std::map<std::string, std::string> networks_;  ///< Those found, and their libraries' folders.
  std::vector<Device> devices_;
  Json report_ = {{"version", SEQWEAVE_VERSION}, {"devices", Json::array()},
                  {"topology", nullptr},         {"libraries", Json::object()},
                  {"calibration", nullptr},      {"transports", Json::array()},
                  {"problems", Json::array()}};
};

}  // namespace

bool run_doctor(const DoctorFlags& flags) {
  if (flags.twin_rank) {
    take_part_in_trial(flags);
    return true;
  }
  const Json report = Examination(flags).run();
  if (flags.json) {
    fmt::print("{}\n", report.dump(2, ' ', false, Json::error_handler_t::replace));
  } else {
    print_findings(report);
  }
  return report.at("passed").get<bool>();
}

}  // namespace seqweave::cli
