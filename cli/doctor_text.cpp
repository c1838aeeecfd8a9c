#include "cli/doctor_text.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "cli/report_text.hpp"

namespace seqweave::cli {
namespace {

using Json = nlohmann::ordered_json;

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

}  // namespace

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
                fill_in("a ring moves {} GB/s over {} ", transport, "gb_per_s", "ranks") +
                    (transport.at("processes") == true ? "processes" : "threads") +
                    (transport.at("shared_device") == true ? " that share one device" : "") +
                    (transport.at("passed") == true ? "; the answer is right" : "; WRONG answer"));
  }
  for (const Json& problem : report.at("problems")) {
    print_field(problem.at("fatal") == true ? "FAILED" : "warning",
                fill_in("{}. {}", problem, "what", "advice"));
  }
  print_field("result", report.at("passed") == true ? "passed" : "FAILED");
}

}  // namespace seqweave::cli
