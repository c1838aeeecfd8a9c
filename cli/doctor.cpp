#include "cli/doctor.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/fail.hpp"
#include "cli/check.hpp"
#include "cli/report_text.hpp"
#include "device/context.hpp"
#include "machine/calibration.hpp"
#include "machine/position.hpp"

namespace seqweave::cli {
namespace {

using Json = nlohmann::ordered_json;

/// Runs the checks, each of which adds to one report whether it passes or not.
class Examination {
 public:
  explicit Examination(const DoctorFlags& flags) {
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
      try_transport(transport, progress);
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
         {std::pair("nccl", "libnccl.so.2"), std::pair("nvshmem", "libnvshmem_host.so.3")}) {
      const bool found = dlopen(file, RTLD_LAZY) != nullptr;
      note_library(
          name, found ? "" : fmt::format("{} is not on the library path", file),
          "It matters only between nodes, and Python finds PyTorch's own. For C++, add its "
          "folder to LD_LIBRARY_PATH.");
    }
  }

  /// A ring with a nearly empty mask is all transfers, and its answer depends on them.
  void try_transport(const std::string& transport, Progress& progress) {
    std::vector<Device> devices = devices_;
    devices.resize(std::max<std::size_t>(devices.size(), 2), devices.front());
    const auto ranks = static_cast<std::int64_t>(devices.size());
    const RunOptions options = {.grid = {ranks, on_gpu() ? 64 : 16, 128},
                                .heads = on_gpu() ? 16 : 2,
                                .head_dim = 128,
                                .text_tokens = 0,
                                .density = 0.03 / static_cast<double>(ranks),
                                .strategy = "ring"};
    const bool usual = transport != "ipc";
    const char* const advice =
        usual ? "Check the free memory of the host and the devices, and `ulimit -l`."
              : "Groups will stage through the host, as GeForce cards must. On other cards, check "
                "`nvidia-smi topo -p2p r` and the PCIe ACS and IOMMU settings.";
    attempt(usual, transport + " does not work", advice, [&] {
      progress.begin("moving data over " + transport);
      std::vector<Group> groups = Group::local(devices, {.transport = transport});
      const Workload workload = make_workload(options, "small");
      const Outcome outcome = run_ranks(groups, workload, options, progress);
      const bool right = check_outcome(workload, outcome, options.check_rows, 0).passed();
      std::int64_t bytes = 0;
      for (const Stats& stats : outcome.stats) {
        bytes += stats.bytes_received;
      }
      const double rate = static_cast<double>(bytes) / std::ranges::min(outcome.seconds) / 1e9;
      report_["transports"].push_back({{"transport", outcome.stats.front().transport},
                                       {"ranks", ranks},
                                       {"shared_device", devices_.size() == 1},
                                       {"bytes_moved", bytes},
                                       {"gb_per_s", rate},
                                       {"passed", right}});
      if (report_["topology"].is_null()) {
        report_["topology"] =
            (on_gpu() ? Topology::detect() : groups.front().topology()).describe();
      }
      if (!right) {
        complain(
            true, transport + " gave a wrong answer",
            "Do not use this transport. Check the PCIe ACS and IOMMU settings and the driver.");
      }
    });
  }

  std::vector<Device> devices_;
  Json report_ = {{"version", SEQWEAVE_VERSION}, {"devices", Json::array()},
                  {"topology", nullptr},         {"libraries", Json::object()},
                  {"calibration", nullptr},      {"transports", Json::array()},
                  {"problems", Json::array()}};
};

std::string text_of(const Json& object, const char* key) {
  const Json& value = object.at(key);
  if (value.is_number_float()) {
    return fmt::format("{:.4g}", value.get<double>());
  }
  return value.is_string() ? value.get<std::string>() : value.dump();
}

/// `form` has a {} for each of the keys.
template <class... Keys>
std::string fill_in(std::string_view form, const Json& object, Keys... keys) {
  return fmt::format(fmt::runtime(form), text_of(object, keys)...);
}

void print_findings(const Json& report) {
  for (const Json& device : report.at("devices")) {
    print_field(
        text_of(device, "device"),
        device.contains("pci_address")
            ? fill_in("{}: sm{}, {} multiprocessors, at {}, PCIe {} x{}, {} NVLinks, socket {}",
                      device, "name", "compute_capability", "processors", "pci_address",
                      "pcie_generation", "pcie_lanes", "nvlinks", "socket")
            : fill_in("{} threads", device, "processors"));
  }
  if (!report.at("topology").is_null()) {
    print_field("machine", text_of(report, "topology"));
  }
  for (const auto& library : report.at("libraries").items()) {
    print_field("library",
                library.key() + (library.value() == true ? " is found" : " is not usable"));
  }
  if (const Json& calibration = report.at("calibration"); !calibration.is_null()) {
    const Json& rates = calibration.at("rates");
    print_field("kernel", fill_in("{} TFLOP/s", rates, "attention_tflops"));
    print_field("copies",
                fill_in("GB/s: {} to the host, {} from it, {} each way at once, {} within", rates,
                        "up_gb_per_s", "down_gb_per_s", "duplex_gb_per_s", "memory_gb_per_s"));
    print_field("latency", fill_in("microseconds: {} to enqueue, {} to start, {} for each piece",
                                   rates, "call_us", "start_us", "piece_us"));
    print_field("saved", text_of(calibration, "path"));
  }
  for (const Json& transport : report.at("transports")) {
    print_field(text_of(transport, "transport"),
                fill_in("a ring moves {} GB/s over {} ranks", transport, "gb_per_s", "ranks") +
                    (transport.at("shared_device") == true ? " that share one device" : "") +
                    (transport.at("passed") == true ? "; the answer is right" : "; WRONG answer"));
  }
  for (const Json& problem : report.at("problems")) {
    print_field(problem.at("fatal") == true ? "FAILED" : "warning",
                fill_in("{}. {}", problem, "what", "advice"));
  }
  print_field("result", report.at("passed") == true ? "passed" : "FAILED");
}

}  // namespace

bool run_doctor(const DoctorFlags& flags) {
  const Json report = Examination(flags).run();
  if (flags.json) {
    fmt::print("{}\n", report.dump(2, ' ', false, Json::error_handler_t::replace));
  } else {
    print_findings(report);
  }
  return report.at("passed").get<bool>();
}

}  // namespace seqweave::cli
