#include "runtime/call.hpp"

namespace seqweave::runtime {

using plan::Space;

kernels::AttentionTensors bind_attention(const Program& program, const Call& call,
                                         const Workspace& workspace) {
  kernels::AttentionTensors bound{.states = reinterpret_cast<float*>(workspace.arena()),
                                  .valid = reinterpret_cast<std::uint8_t*>(workspace.arena()),
                                  .scale = call.scale};
  for (const bool text : {false, true}) {
    if (!program.in_place) {
      break;
    }
    bound.sets[text ? kTextSet : kCallerSet] = {
        call[text_if(text, Space::Query)], call[text_if(text, Space::Key)],
        call[text_if(text, Space::Value)], call[text_if(text, Space::Output)],
        call[text_if(text, Space::Lse)]};
  }
  const auto flat = [&](ElementType type, std::int64_t channels) {
    const std::int64_t rows = workspace.own().arena_bytes / (channels * element_bytes(type));
    return Tensor::packed(workspace.arena(), type, call[Space::Query].device,
                          {1, rows, 1, channels});
  };
  const Tensor rows = flat(program.shape.type, program.shape.head_dim);
  bound.sets[kArenaSet] = {rows, rows, rows, rows, flat(ElementType::Float32, 1)};
  return bound;
}

kernels::RowMemory bind_rows(const Program& program, const Call& call, const Workspace& workspace) {
  kernels::RowMemory bound{.tensors = {}, .arena = workspace.arena(), .scale = call.scale};
  for (int index = 0; index < kernels::kRowTensors; ++index) {
    const bool unordered = index >= tensor_index(Space::TextQuery);
    bound.tensors[index] = {call.tensors[index], unordered ? nullptr : program.row_order.data()};
  }
  return bound;
}

void bind_uploads(std::span<const Upload> uploads, const Call& call, const Workspace& workspace,
                  std::vector<device::StridedCopy>& copies) {
  copies.clear();
  for (const Upload& upload : uploads) {
    const auto row_bytes = static_cast<std::size_t>(upload.row_bytes);
    device::StridedCopy copy = {workspace.resolve(upload.to), nullptr,
                                static_cast<std::size_t>(upload.rows), row_bytes, row_bytes};
    if (is_tensor(upload.from.space())) {
      const Tensor& tensor = call[upload.from.space()];
      const std::int64_t size = element_bytes(tensor.type);
      copy.from = static_cast<const std::byte*>(tensor.data) +
                  size * (upload.batch * tensor.strides[0] + upload.first_row * tensor.strides[1] +
                          upload.head * tensor.strides[2]);
      copy.stride_bytes = upload.runs * upload.rows > 1 ? size * tensor.strides[1] : row_bytes;
      copy.runs = upload.runs;
      copy.period_rows = upload.period_rows;
    } else {
      copy.from = workspace.resolve(upload.from);
    }
    copies.push_back(copy);
  }
}

}  // namespace seqweave::runtime
