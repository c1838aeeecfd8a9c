#include "device/context.hpp"

#include "device/backends.hpp"

namespace seqweave::device {

void append_rows(const StridedCopy& strided, std::vector<ByteCopy>& copies) {
  const std::size_t together = strided.has_rows_together() ? strided.rows : 1;
  for (std::size_t index = 0; index < strided.runs; ++index) {
    const StridedCopy run = strided.run(index);
    for (std::size_t row = 0; row < run.rows; row += together) {
      copies.push_back({run.to + row * run.to_stride_bytes(), run.from + row * run.stride_bytes,
                        together * run.row_bytes});
    }
  }
}

void Queue::gather(std::span<const StridedCopy> copies) {
  std::vector<ByteCopy> rows;
  for (const StridedCopy& strided : copies) {
    append_rows(strided, rows);
  }
  copy(rows);
}

std::unique_ptr<Context> open_context(Device device, Share share) {
  return device.kind == DeviceKind::Cpu ? open_cpu_context(share)
                                        : open_cuda_context(device.index, share);
}

}  // namespace seqweave::device
