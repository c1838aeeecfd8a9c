#pragma once

#include <nlohmann/json.hpp>
#include <set>
#include <string>
#include <string_view>

#include "base/fail.hpp"

namespace seqweave {

/// Parses a JSON object. Refuses deep nesting, and a key that the object has twice. `source` names
/// the text in errors.
inline nlohmann::json parse_json_object(std::string_view text, std::string_view source) {
  using Event = nlohmann::json::parse_event_t;
  constexpr int kMostDepth = 16;
  std::set<std::string> keys;
  const auto inspect = [&](int depth, Event event, const nlohmann::json& value) {
    if (depth > kMostDepth) {
      fail("{} is nested more than {} deep", source, kMostDepth);
    }
    if (depth == 1 && event == Event::key && !keys.insert(value.get<std::string>()).second) {
      fail("{} has the key {} twice", source, value.dump());
    }
    return true;
  };
  nlohmann::json parsed;
  try {
    parsed = nlohmann::json::parse(text, inspect);
  } catch (const nlohmann::json::exception& error) {
    const std::string_view message = error.what();
    fail("{} is not valid UTF-8 JSON: {}", source, message.substr(message.find("] ") + 2, 300));
  }
  if (!parsed.is_object()) {
    fail("{} holds a JSON {}; expected an object", source, parsed.type_name());
  }
  return parsed;
}

}  // namespace seqweave
