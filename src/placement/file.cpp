#include "base/input_file.hpp"
#include "base/json_text.hpp"
#include "base/limits.hpp"
#include "base/output_file.hpp"
#include "problem/placement_data.hpp"

namespace seqweave {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kFormat = "seqweave-placement";
constexpr std::int64_t kVersion = 1;
constexpr std::uint64_t kMostBytes = std::uint64_t{64} << 20U;

void check_size(std::uint64_t bytes, std::string_view source) {
  if (bytes > kMostBytes) {
    fail("{} has {} bytes; expected at most {} for a placement", source, bytes, kMostBytes);
  }
}

bool is_count(const Json& value, std::int64_t most) {
  return value.is_number_unsigned() && value.get<std::uint64_t>() <= std::uint64_t(most);
}

void check_header(const Json& root, std::string_view source) {
  const auto field = [&](const char* key) { return root.value(key, Json()); };
  if (field("format") != Json(kFormat)) {
    fail("{} has the format {:.80}; expected \"{}\"", source, field("format").dump(), kFormat);
  }
  if (field("version") != kVersion) {
    const bool newer = field("version").is_number() && field("version") > kVersion;
    fail("{} has version {:.80}; expected {}{}", source, field("version").dump(), kVersion,
         newer ? ": it needs a newer seqweave" : "");
  }
  for (const auto& entry : root.items()) {
    const std::string& key = entry.key();
    if (key != "format" && key != "version" && key != "tokens" && key != "ranks") {
      fail("{} has the key {:.80}; expected only format, version, tokens and ranks", source,
           Json(key).dump());
    }
  }
  if (!is_count(field("tokens"), kMaxTokens)) {
    fail("{} has tokens {:.80}; expected an integer from 0 to {}", source, field("tokens").dump(),
         kMaxTokens);
  }
  const Json ranks = field("ranks");
  if (!ranks.is_array() || ranks.empty() || std::ssize(ranks) > kMaxRanks) {
    fail("{} has ranks {:.80}; expected a list of 1 to {} lists", source, ranks.dump(), kMaxRanks);
  }
}

Placement parse(std::string_view text, std::string_view source) {
  const Json root = parse_json_object(text, source);
  check_header(root, source);
  const auto tokens = root.at("tokens").get<std::int64_t>();
  std::vector<bool> seen(tokens);
  PlacementData data{.edges = {0}};
  for (const Json& runs : root.at("ranks")) {
    const std::size_t rank = data.edges.size() - 1;
    if (!runs.is_array()) {
      fail("{} gives rank {} {:.80}; expected a list of runs", source, rank, runs.dump());
    }
    for (const Json& run : runs) {
      if (!run.is_array() || run.size() != 2 || !is_count(run[0], tokens) ||
          !is_count(run[1], tokens) || run[0] >= run[1]) {
        fail("{} gives rank {} the run {:.80}; expected [begin, end] with 0 <= begin < end <= {}",
             source, rank, run.dump(), tokens);
      }
      const auto end = run[1].get<std::int32_t>();
      for (auto token = run[0].get<std::int32_t>(); token < end; ++token) {
        if (seen[token]) {
          fail("{} has token {} a second time, on rank {}; expected each once", source, token,
               rank);
        }
        seen[token] = true;
        data.tokens.push_back(token);
      }
    }
    data.edges.push_back(std::ssize(data.tokens));
  }
  if (data.edges.back() != tokens) {
    fail("{} gives token {} to no rank; expected each of its {} tokens once", source,
         std::find(seen.begin(), seen.end(), false) - seen.begin(), tokens);
  }
  return finish_placement(std::move(data));
}

}  // namespace

Placement Placement::from_json(std::string_view text) { return parse(text, "the placement text"); }

Placement Placement::load(const std::string& path) {
  InputFile file("path", path);
  check_size(file.bytes, file.source);
  std::string text(file.bytes, '\0');
  file.read(text.data(), text.size());
  return parse(text, file.source);
}

std::string Placement::to_json() const {
  std::string text = fmt::format(R"({{"format": "{}", "version": {}, "tokens": {}, "ranks": [)",
                                 kFormat, kVersion, tokens());
  for (int rank = 0; rank < ranks(); ++rank) {
    std::vector<std::array<std::int32_t, 2>> runs;
    for (const std::int32_t token : indices(rank)) {
      if (runs.empty() || runs.back()[1] != token) {
        runs.push_back({token, token});
      }
      ++runs.back()[1];
    }
    text += (rank == 0 ? "\n" : ",\n") + Json(runs).dump();
  }
  return text + "\n]}\n";
}

void Placement::save(const std::string& path) const {
  const std::string text = to_json();
  check_size(text.size(), fmt::format("the placement for path '{}'", path));
  write_file("path", path, text);
}

}  // namespace seqweave
