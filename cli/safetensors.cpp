#include "cli/safetensors.hpp"

#include <algorithm>
#include <bit>

#include "base/arithmetic.hpp"
#include "base/input_file.hpp"
#include "base/json_text.hpp"
#include "base/output_file.hpp"

namespace seqweave::cli {
namespace {

static_assert(std::endian::native == std::endian::little, "the format is little-endian");

/// In the order of ElementType.
constexpr std::array<std::string_view, 4> kTypeNames = {"BF16", "F16", "F32", "BOOL"};

bool is_list_of_sizes(const nlohmann::json& list, std::size_t count) {
  return list.is_array() && list.size() == count &&
         std::all_of(list.begin(), list.end(), [](const nlohmann::json& size) {
           return size.is_number_unsigned() && size.get<std::uint64_t>() < std::uint64_t{1} << 52U;
         });
}

HostTensor read_tensor(InputFile& file, std::uint64_t data_start, const std::string& name,
                       const nlohmann::json& entry, std::size_t dimensions) {
  const auto field = [&](const char* key) {
    return entry.is_object() ? entry.value(key, nlohmann::json()) : nlohmann::json();
  };
  const nlohmann::json type_name = field("dtype");
  const auto* const found =
      std::ranges::find(kTypeNames, type_name.is_string() ? type_name.get<std::string>() : "");
  if (found == kTypeNames.end()) {
    fail("{} gives {} the dtype {:.80}; expected BF16, F16, F32 or BOOL", file.source, name,
         type_name.dump());
  }
  const auto type = static_cast<ElementType>(found - kTypeNames.begin());
  const nlohmann::json extents = field("shape");
  if (!is_list_of_sizes(extents, dimensions)) {
    fail("{} gives {} the shape {:.80}; expected {} dimensions", file.source, name, extents.dump(),
         dimensions);
  }
  std::array<std::int64_t, 4> shape = {1, 1, 1, 1};
  auto bytes = static_cast<double>(element_bytes(type));
  for (std::size_t axis = 0; axis < dimensions; ++axis) {
    shape[axis] = extents[axis].get<std::int64_t>();
    bytes *= static_cast<double>(shape[axis]);
  }
  if (bytes == 0) {
    fail("{} gives {} the shape {}; expected no empty dimension", file.source, name,
         extents.dump());
  }
  const nlohmann::json offsets = field("data_offsets");
  if (!is_list_of_sizes(offsets, 2) ||
      offsets[1].get<double>() - offsets[0].get<double>() != bytes) {
    fail("{} gives {} the data_offsets {:.80}; expected {:.0f} bytes for its shape", file.source,
         name, offsets.dump(), bytes);
  }
  if (data_start + offsets[1].get<std::uint64_t>() > file.bytes) {
    fail("{} is truncated: it has {} bytes, and {} ends at byte {}", file.source, file.bytes, name,
         data_start + offsets[1].get<std::uint64_t>());
  }
  HostTensor tensor(type, shape);
  file.stream.seekg(static_cast<std::streamoff>(data_start + offsets[0].get<std::uint64_t>()));
  file.read(tensor.bytes().data(), tensor.bytes().size());
  if (type == ElementType::Bool) {
    for (std::byte& flag : tensor.bytes()) {
      flag = std::byte{flag != std::byte{0}};
    }
  }
  return tensor;
}

}  // namespace

NamedTensors read_safetensors(const std::string& path,
                              const std::map<std::string, std::size_t>& dimensions) {
  constexpr std::uint64_t kMostHeaderBytes = 100'000'000;
  InputFile file("--input", path);
  std::uint64_t header_bytes = 0;
  if (file.bytes >= sizeof(header_bytes)) {
    file.read(&header_bytes, sizeof(header_bytes));
  }
  if (header_bytes == 0 || header_bytes > std::min(kMostHeaderBytes, file.bytes - 8)) {
    fail("{} has {} bytes and claims a header of {}; expected a whole safetensors file",
         file.source, file.bytes, header_bytes);
  }
  std::string text(header_bytes, '\0');
  file.read(text.data(), text.size());
  const nlohmann::json header = parse_json_object(text, "the header of " + file.source);

  NamedTensors tensors;
  for (const auto& entry : header.items()) {
    const std::string& name = entry.key();
    if (const auto wanted = dimensions.find(name); wanted != dimensions.end()) {
      tensors.emplace(name, read_tensor(file, sizeof(header_bytes) + header_bytes, name,
                                        entry.value(), wanted->second));
    } else if (name != "__metadata__") {
      fmt::print(stderr, "seqweave: {} has a tensor {:.80}, which is not used\n", file.source,
                 nlohmann::json(name).dump());
    }
  }
  return tensors;
}

void check_writable(const std::string& path) { const OutputFile trial("--output", path); }

void write_safetensors(const std::string& path, const NamedTensors& tensors) {
  nlohmann::json header;
  std::size_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    header[name] = {{"dtype", kTypeNames.at(static_cast<std::size_t>(tensor.view().type))},
                    {"shape", tensor.view().shape},
                    {"data_offsets", {offset, offset + tensor.bytes().size()}}};
    offset += tensor.bytes().size();
  }
  std::string text = header.dump();
  text.resize(round_up(std::ssize(text), 8), ' ');

  OutputFile file("--output", path);
  const std::uint64_t header_bytes = text.size();
  file.write(&header_bytes, sizeof(header_bytes));
  file.write(text.data(), text.size());
  for (const auto& [name, tensor] : tensors) {
    file.write(tensor.bytes().data(), tensor.bytes().size());
  }
  file.commit();
}

}  // namespace seqweave::cli
