#include "cli/presets.hpp"

#include <algorithm>

namespace seqweave::cli {
namespace {

const std::vector<Preset>& presets() {
  static const std::vector<Preset> all = {
      {"small", {12, 24, 32}, 64, 6, 64, {{1, 3, 3}, {2, 1, 3}, {1, 1, 4}}},
      {"wan-1.3b", {21, 30, 52}, 0, 12, 128, {}},
      {"wan-14b", {21, 45, 80}, 0, 40, 128, {}},
      {"wan-14b-sta",
       {18, 48, 80},
       0,
       40,
       128,
       {{3, 1, 10}, {1, 5, 7}, {3, 3, 3}, {1, 6, 5}, {1, 3, 10}, {3, 6, 1}}},
      {"wan-5b", {31, 22, 40}, 0, 24, 128, {}},
      {"hunyuan", {33, 45, 80}, 256, 24, 128, {}},
      {"hunyuan-sta",
       {30, 48, 80},
       256,
       24,
       128,
       {{5, 3, 3}, {1, 6, 10}, {3, 3, 5}, {5, 1, 10}, {5, 6, 1}}},
      {"cogvideox-5b", {13, 30, 45}, 226, 48, 64, {}},
      {"cogvideox-1.5", {11, 48, 85}, 224, 48, 64, {}},
      {"cogvideox-1.5-long", {21, 48, 85}, 224, 48, 64, {}},
      {"flux-1024", {1, 64, 64}, 512, 24, 128, {}},
      {"flux-3072", {1, 192, 192}, 512, 24, 128, {}},
      {"flux-4096", {1, 256, 256}, 512, 24, 128, {}},
      {"ltx-2b", {21, 16, 22}, 0, 32, 64, {}},
      {"ltx-13b", {16, 22, 38}, 0, 32, 128, {}},
      {"ltx-2", {16, 16, 24}, 0, 32, 128, {}}};
  return all;
}

}  // namespace

std::vector<std::string> preset_names() {
  std::vector<std::string> names;
  for (const Preset& preset : presets()) {
    names.emplace_back(preset.name);
  }
  return names;
}

const Preset& find_preset(std::string_view name) {
  return *std::ranges::find(presets(), name, &Preset::name);
}

}  // namespace seqweave::cli
