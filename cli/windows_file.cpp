#include "cli/windows_file.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/input_file.hpp"
#include "base/json_text.hpp"

namespace seqweave::cli {
namespace {

using Index = WindowsTable::key_type;

Index parse_key(const std::string& key, std::string_view source) {
  Index index{};
  const char* next = key.data();
  const char* const end = next + key.size();
  for (std::size_t part = 0; part < index.size(); ++part) {
    const auto [rest, error] = std::from_chars(next, end, index[part]);
    const bool last = part + 1 == index.size();
    if (error != std::errc() || index[part] < 0 || (last ? rest != end : *rest != '_')) {
      fail("{} has the key \"{:.80}\"; expected \"step_layer_head\", such as \"30_30_0\"", source,
           key);
    }
    next = rest + (last ? 0 : 1);
  }
  return index;
}

masks::Extent parse_window(const std::string& key, const nlohmann::json& value,
                           std::string_view source) {
  const auto is_side = [](const nlohmann::json& side) {
    const double number = side.is_number() ? side.get<double>() : 0;
    return number >= 1 && number <= 1e9 && number == std::floor(number);
  };
  if (!value.is_array() || value.size() != 3 || !std::all_of(value.begin(), value.end(), is_side)) {
    fail("{} has \"{}\": {:.80}; expected three positive whole numbers, [t, h, w]", source, key,
         value.dump());
  }
  return value.get<masks::Extent>();
}

/// Keeps the entries of one step or one layer.
void select(WindowsTable& table, std::size_t part, const char* name,
            std::optional<std::int64_t> wanted, std::string_view source) {
  const auto [lowest, highest] =
      std::ranges::minmax_element(table, {}, [&](const auto& entry) { return entry.first[part]; });
  const std::int64_t low = lowest->first[part];
  const std::int64_t high = highest->first[part];
  if (!wanted && low != high) {
    fail("{} has {}s {} to {}; expected --{} to choose one", source, name, low, high, name);
  }
  const std::int64_t chosen = wanted.value_or(low);
  std::erase_if(table, [&](const auto& entry) { return entry.first[part] != chosen; });
  if (table.empty()) {
    fail("--{} is {}, which {} lacks; expected one of its {}s, from {} to {}", name, chosen, source,
         name, low, high);
  }
}

}  // namespace

WindowsTable read_windows_table(const std::string& path) {
  constexpr std::uint64_t kMostBytes = std::uint64_t{256} << 20U;
  InputFile file("--windows", path);
  if (file.bytes > kMostBytes) {
    fail("{} has {} bytes; expected at most {}", file.source, file.bytes, kMostBytes);
  }
  std::string text(file.bytes, '\0');
  file.read(text.data(), text.size());

  WindowsTable table;
  const nlohmann::json parsed = parse_json_object(text, file.source);
  for (const auto& entry : parsed.items()) {
    const Index index = parse_key(entry.key(), file.source);
    if (!table.emplace(index, parse_window(entry.key(), entry.value(), file.source)).second) {
      fail("{} has two keys for step {}, layer {}, head {}", file.source, index[0], index[1],
           index[2]);
    }
  }
  if (table.empty()) {
    fail("{} is empty; expected \"step_layer_head\": [t, h, w] for each head", file.source);
  }
  return table;
}

std::vector<masks::Extent> read_windows(const std::string& path, std::optional<std::int64_t> step,
                                        std::optional<std::int64_t> layer, std::int64_t heads) {
  WindowsTable table = read_windows_table(path);
  const std::string source = fmt::format("--windows '{}'", path);
  select(table, 0, "step", step, source);
  select(table, 1, "layer", layer, source);

  const Index last = table.rbegin()->first;
  if (std::ssize(table) != heads || last[2] != heads - 1) {
    fail("{} has {} windows for step {}, layer {}, up to head {}; expected heads 0 to {}", source,
         table.size(), last[0], last[1], last[2], heads - 1);
  }
  std::vector<masks::Extent> windows;
  windows.reserve(table.size());
  for (const auto& [index, window] : table) {
    windows.push_back(window);
  }
  return windows;
}

}  // namespace seqweave::cli
