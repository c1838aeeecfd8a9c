#include "topology/file.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/input_file.hpp"
#include "base/json_text.hpp"
#include "base/limits.hpp"
#include "base/output_file.hpp"

namespace seqweave {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kTopologyFormat = "seqweave-topology";
constexpr std::string_view kCalibrationFormat = "seqweave-calibration";
constexpr int kVersion = 1;
constexpr int kLargestLabel = 1 << 20;

template <class Owner, class Value>
struct Field {
  const char* name;
  Value Owner::* member;
};

constexpr std::array<Field<Rates, double>, 14> kRateFields = {
    {{"processors", &Rates::processors},
     {"attention_tflops", &Rates::attention_tflops},
     {"memory_gb_per_s", &Rates::memory_gb_per_s},
     {"up_gb_per_s", &Rates::up_gb_per_s},
     {"down_gb_per_s", &Rates::down_gb_per_s},
     {"duplex_gb_per_s", &Rates::duplex_gb_per_s},
     {"nvlink_gb_per_s", &Rates::nvlink_gb_per_s},
     {"socket_gb_per_s", &Rates::socket_gb_per_s},
     {"host_memory_gb_per_s", &Rates::host_memory_gb_per_s},
     {"nic_gb_per_s", &Rates::nic_gb_per_s},
     {"call_us", &Rates::call_us},
     {"start_us", &Rates::start_us},
     {"piece_us", &Rates::piece_us},
     {"network_us", &Rates::network_us}}};

constexpr std::array<Field<Site, int>, 6> kSiteFields = {{{"node", &Site::node},
                                                          {"socket", &Site::socket},
                                                          {"uplink", &Site::uplink},
                                                          {"device", &Site::device},
                                                          {"nic", &Site::nic},
                                                          {"processors", &Site::processors}}};

template <class Fields>
std::vector<std::string_view> names_of(const Fields& fields) {
  std::vector<std::string_view> names(fields.size());
  std::ranges::transform(fields, names.begin(), [](const auto& field) { return field.name; });
  return names;
}

std::string as_json(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

/// A value of a file, with what errors call it.
class Item {
 public:
  Item(const Json& value, std::string_view source, std::string name)
      : value_(value), source_(source), name_(std::move(name)) {}

  [[noreturn]] void refuse(std::string_view expected) const {
    fail("{} has {} {:.80}; expected {}", source_, name_, as_json(value_), expected);
  }

  const Json& value() const { return value_; }

  /// Null if there is no such key.
  Item operator[](const std::string& key) const {
    static const Json absent;
    return {value_.contains(key) ? value_.at(key) : absent, source_,
            name_.empty() ? key : fmt::format("{}.{:.80}", name_, key)};
  }

  std::vector<Item> list(std::size_t least, std::size_t most) const {
    if (!value_.is_array() || value_.size() < least || value_.size() > most) {
      refuse(fmt::format("a list of {} to {} entries", least, most));
    }
    std::vector<Item> items;
    for (const Json& entry : value_) {
      items.emplace_back(entry, source_, fmt::format("{}[{}]", name_, items.size()));
    }
    return items;
  }

  void check_keys(const std::vector<std::string_view>& known) const {
    if (!value_.is_object()) {
      refuse("an object");
    }
    for (const auto& entry : value_.items()) {
      if (std::ranges::find(known, entry.key()) == known.end()) {
        fail("{} has the key {:.80}{}{}; expected only {}", source_, as_json(entry.key()),
             name_.empty() ? "" : " in ", name_, fmt::join(known, ", "));
      }
    }
  }

  int integer(int least, int most) const {
    if (!value_.is_number_unsigned() || value_ < least || value_ > most) {
      refuse(fmt::format("an integer from {} to {}", least, most));
    }
    return value_.get<int>();
  }

  /// The limits keep every simulated time finite.
  double rate(std::string_view field) const {
    const double least = field.ends_with("_us") ? 0 : 1e-6;
    if (!value_.is_number() || value_ < least || value_ > 1e6) {
      refuse(fmt::format("a number from {} to 1e6", least));
    }
    return value_.get<double>();
  }

  std::string text() const {
    if (!value_.is_string() || value_.get_ref<const std::string&>().size() > 1000) {
      refuse("a string of at most 1000 bytes");
    }
    return value_.get<std::string>();
  }

 private:
  const Json& value_;
  std::string_view source_;
  std::string name_;
};

void check_size(std::uint64_t bytes, std::string_view source) {
  if (bytes > kMostDescriptionBytes) {
    fail("{} has {} bytes; expected at most {}", source, bytes, kMostDescriptionBytes);
  }
}

Json parse_versioned(std::string_view text, std::string_view source, std::string_view format) {
  check_size(text.size(), source);
  Json root = parse_json_object(text, source);
  const Item item(root, source, "");
  if (item["format"].value() != Json(format)) {
    item["format"].refuse(as_json(format));
  }
  if (const Json& version = item["version"].value(); version != kVersion) {
    const bool newer = version.is_number() && version > kVersion;
    item["version"].refuse(
        fmt::format("{}{}", kVersion, newer ? ": it needs a newer seqweave" : ""));
  }
  return root;
}

void read_connections(const Item& entry, int rank, TopologyData& data) {
  const auto connection = [&](const Item& item) -> Connection& {
    const int peer = item.integer(0, data.ranks() - 1);
    if (peer == rank || data.sites[peer].node != data.sites[rank].node) {
      item.refuse("another rank of the same node");
    }
    return data.connection(rank, peer);
  };
  for (const Item& peer : entry["peers"].list(0, kMaxRanks)) {
    connection(peer).peer_access = true;
  }
  for (const Item& bundle : entry["nvlinks"].list(0, kMaxRanks)) {
    const std::vector<Item> pair = bundle.list(2, 2);
    connection(pair[0]).nvlinks = pair[1].integer(1, kMostNvlinks);
  }
}

Topology parse_topology(std::string_view text, std::string_view source) {
  const Json json = parse_versioned(text, source, kTopologyFormat);
  const Item root(json, source, "");
  root.check_keys({"format", "version", "device", "kind", "calibrated", "notes", "rates", "ranks"});
  if (root["kind"].value() != "cuda" && root["kind"].value() != "cpu") {
    root["kind"].refuse(R"("cuda" or "cpu")");
  }
  if (!root["calibrated"].value().is_boolean()) {
    root["calibrated"].refuse("true or false");
  }
  TopologyData data{.device_name = root["device"].text(),
                    .kind = root["kind"].value() == "cpu" ? DeviceKind::Cpu : DeviceKind::Cuda,
                    .calibrated = root["calibrated"].value().get<bool>()};
  for (const Item& note : root["notes"].list(0, 100)) {
    data.notes.push_back(note.text());
  }
  root["rates"].check_keys(names_of(kRateFields));
  for (const auto& [name, member] : kRateFields) {
    data.rates.*member = root["rates"][name].rate(name);
  }

  std::vector<std::string_view> rank_keys = names_of(kSiteFields);
  rank_keys.insert(rank_keys.end(), {"peers", "nvlinks"});
  const std::vector<Item> ranks = root["ranks"].list(1, kMaxRanks);
  for (const Item& entry : ranks) {
    entry.check_keys(rank_keys);
    Site& site = data.sites.emplace_back();
    for (const auto& [name, member] : kSiteFields) {
      site.*member = entry[name].integer(member == &Site::processors ? 1 : 0, kLargestLabel);
    }
  }
  data.connections.resize(ranks.size() * ranks.size());
  for (int rank = 0; rank < data.ranks(); ++rank) {
    read_connections(ranks[rank], rank, data);
  }
  return finish_topology(std::move(data));
}

std::string rank_to_json(const TopologyData& data, int rank) {
  std::string text = "{";
  for (const auto& [name, member] : kSiteFields) {
    text += fmt::format(R"("{}": {}, )", name, data.sites[rank].*member);
  }
  Json peers = Json::array();
  Json nvlinks = Json::array();
  for (int peer = 0; peer < data.ranks(); ++peer) {
    const Connection connection = peer == rank ? Connection{} : data.connection(rank, peer);
    if (connection.peer_access) {
      peers.push_back(peer);
    }
    if (connection.nvlinks > 0) {
      nvlinks.push_back({peer, connection.nvlinks});
    }
  }
  return text + fmt::format(R"("peers": {}, "nvlinks": {}}})", peers.dump(), nvlinks.dump());
}

}  // namespace

std::string read_description(std::string_view argument, const std::string& path) {
  InputFile file(argument, path);
  check_size(file.bytes, file.source);
  std::string text(file.bytes, '\0');
  file.read(text.data(), text.size());
  return text;
}

Topology Topology::from_json(std::string_view text) {
  return parse_topology(text, "the topology text");
}

Topology Topology::load(const std::string& path) {
  return parse_topology(read_description("path", path), fmt::format("path '{}'", path));
}

std::string Topology::to_json() const {
  const TopologyData& data = *data_;
  std::vector<std::string> rates;
  rates.reserve(kRateFields.size());
  for (const auto& [name, member] : kRateFields) {
    rates.push_back(fmt::format(R"("{}": {})", name, data.rates.*member));
  }
  std::vector<std::string> sites(data.ranks());
  for (int rank = 0; rank < data.ranks(); ++rank) {
    sites[rank] = rank_to_json(data, rank);
  }
  return fmt::format(R"({{
  "format": "{}",
  "version": {},
  "device": {},
  "kind": "{}",
  "calibrated": {},
  "notes": {},
  "rates": {{
    {}
  }},
  "ranks": [
    {}
  ]
}}
)",
                     kTopologyFormat, kVersion, as_json(data.device_name),
                     data.kind == DeviceKind::Cpu ? "cpu" : "cuda", data.calibrated,
                     as_json(data.notes), fmt::join(rates, ",\n    "), fmt::join(sites, ",\n    "));
}

void Topology::save(const std::string& path) const { write_file("path", path, to_json()); }

void overwrite_rates(const Measurements& measurements, Rates& rates) {
  for (const auto& [name, member] : kRateFields) {
    if (const auto found = measurements.find(name); found != measurements.end()) {
      rates.*member = found->second;
    }
  }
}

Calibration load_calibration(const std::string& path) {
  const std::string source = fmt::format("the calibration '{}'", path);
  const Json json =
      parse_versioned(read_description("the calibration", path), source, kCalibrationFormat);
  const Item root(json, source, "");
  root.check_keys({"format", "version", "devices"});
  if (!root["devices"].value().is_object()) {
    root["devices"].refuse("an object");
  }
  Calibration calibration;
  for (const auto& device : root["devices"].value().items()) {
    const Item rates = root["devices"][device.key()];
    rates.check_keys(names_of(kRateFields));
    for (const auto& rate : device.value().items()) {
      calibration[device.key()][rate.key()] = rates[rate.key()].rate(rate.key());
    }
  }
  return calibration;
}

void save_calibration(const Calibration& calibration, const std::string& path) {
  const Json root = {
      {"format", kCalibrationFormat}, {"version", kVersion}, {"devices", calibration}};
  write_file("the calibration", path,
             root.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
}

}  // namespace seqweave
