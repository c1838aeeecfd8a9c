#include "device/cuda/queue.hpp"

#include <algorithm>
#include <utility>

namespace seqweave::device::cuda {
namespace {

CUdeviceptr address_of(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

class CudaEvent final : public Event {
 public:
  CudaEvent() {
    check(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming), "creating an event");
  }
  CudaEvent(const CudaEvent&) = delete;
  CudaEvent& operator=(const CudaEvent&) = delete;
  ~CudaEvent() override { cudaEventDestroy(event_); }

  void synchronize() override { check(cudaEventSynchronize(event_), "waiting for an event"); }

  static cudaEvent_t handle(const Event& event) {
    return static_cast<const CudaEvent&>(event).event_;
  }

 private:
  cudaEvent_t event_ = nullptr;
};

class CudaQueue final : public Queue {
 public:
  CudaQueue(Stream stream, int multiprocessors)
      : stream_(std::move(stream)), multiprocessors_(multiprocessors) {}

  void copy(std::span<const ByteCopy> copies) override {
    if (copies.size() > 1 && takes_batches()) {
      copy_as_batch(copies);
      return;
    }
    for (const ByteCopy& copy : copies) {
      check(cudaMemcpyAsync(copy.to, copy.from, copy.bytes, cudaMemcpyDefault, stream_.get()),
            "enqueuing a copy");
    }
  }

  void gather(std::span<const StridedCopy> copies) override {
    pitched_.clear();
    unpitched_.clear();
    for (const StridedCopy& strided : copies) {
      const bool is_small = strided.rows > 1 && strided.rows * strided.row_bytes <= kSmallCopyBytes;
      if ((strided.has_rows_together() && !is_small) || strided.stride_bytes < strided.row_bytes ||
          std::max(strided.stride_bytes, strided.to_stride_bytes()) > kMostPitchBytes) {
        append_rows(strided, unpitched_);
      } else if (strided.period_rows * strided.stride_bytes <= kMostPitchBytes) {
        pitched_.push_back(strided);
      } else {
        for (std::size_t index = 0; index < strided.runs; ++index) {
          pitched_.push_back(strided.run(index));
        }
      }
    }
    copy(unpitched_);
    if (!pitched_.empty() && takes_batches()) {
      gather_as_batch(pitched_);
      return;
    }
    for (const StridedCopy& copy : pitched_) {
      cudaMemcpy3DParms operation{};
      operation.srcPtr = {const_cast<std::byte*>(copy.from), copy.stride_bytes, copy.row_bytes,
                          std::max(copy.period_rows, copy.rows)};
      operation.dstPtr = {copy.to, copy.to_stride_bytes(), copy.row_bytes, copy.rows};
      operation.extent = {copy.row_bytes, copy.rows, copy.runs};
      operation.kind = cudaMemcpyDefault;
      check(cudaMemcpy3DAsync(&operation, stream_.get()), "enqueuing a strided copy");
    }
  }

  void record(Event& event) override {
    check(cudaEventRecord(CudaEvent::handle(event), stream_.get()), "recording an event");
  }

  void wait(const Event& event) override {
    check(cudaStreamWaitEvent(stream_.get(), CudaEvent::handle(event)), "enqueuing a wait");
  }

  void signal(FlagValue flag) override {
    CUstreamBatchMemOpParams write{};
    write.writeValue.operation = CU_STREAM_MEM_OP_WRITE_VALUE_64;
    write.writeValue.address = address_of(flag.flag);
    write.writeValue.value64 = flag.value;
    check(driver().stream_memory_operations(stream_.get(), 1, &write, 0), "enqueuing a signal");
  }

  void wait(std::span<const FlagValue> flags) override {
    std::array<CUstreamBatchMemOpParams, 16> batch{};
    while (!flags.empty()) {
      const std::size_t count = std::min(flags.size(), batch.size());
      for (std::size_t index = 0; index < count; ++index) {
        auto& wait = batch[index].waitValue;
        wait.operation = CU_STREAM_MEM_OP_WAIT_VALUE_64;
        wait.address = address_of(flags[index].flag);
        wait.value64 = flags[index].value;
        wait.flags = CU_STREAM_WAIT_VALUE_GEQ;
      }
      check(driver().stream_memory_operations(stream_.get(), count, batch.data(), 0),
            "enqueuing a wait for a signal");
      flags = flags.subspan(count);
    }
  }

  void synchronize() override {
    check(cudaStreamSynchronize(stream_.get()), "waiting for a stream");
  }

  void* stream() const override { return stream_.get(); }
  int processors() const override { return multiprocessors_; }

 private:
  /// The default stream takes none.
  bool takes_batches() const { return stream_ != nullptr && driver().copy_batch != nullptr; }

  void copy_as_batch(std::span<const ByteCopy> copies) {
    to_.clear();
    from_.clear();
    bytes_.clear();
    for (const ByteCopy& copy : copies) {
      to_.push_back(address_of(copy.to));
      from_.push_back(address_of(copy.from));
      bytes_.push_back(copy.bytes);
    }
    CUmemcpyAttributes attributes{};
    attributes.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM;
    attributes.flags = CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE;
    std::size_t first_copy = 0;
    std::size_t failed_copy = 0;
    check(driver().copy_batch(to_.data(), from_.data(), bytes_.data(), copies.size(), &attributes,
                              &first_copy, 1, &failed_copy, stream_.get()),
          "enqueuing a batch of copies");
  }

  void gather_as_batch(std::span<const StridedCopy> copies) {
    strided_.clear();
    for (const StridedCopy& copy : copies) {
      CUDA_MEMCPY3D_BATCH_OP& operation = strided_.emplace_back();
      operation.src.type = operation.dst.type = CU_MEMCPY_OPERAND_TYPE_POINTER;
      operation.src.op.ptr = {address_of(copy.from), copy.stride_bytes, copy.period_rows};
      operation.dst.op.ptr = {address_of(copy.to), copy.to_stride_bytes()};
      operation.extent = {copy.row_bytes, copy.rows, copy.runs};
      operation.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM;
      operation.flags = CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE;
    }
    std::size_t failed_copy = 0;
    check(driver().copy_strided_batch(strided_.size(), strided_.data(), &failed_copy, 0,
                                      stream_.get()),
          "enqueuing a batch of strided copies");
  }

  Stream stream_;
  int multiprocessors_;
  // Kept between calls, so that a repeated one allocates nothing.
  std::vector<StridedCopy> pitched_;
  std::vector<ByteCopy> unpitched_;
  std::vector<CUdeviceptr> to_;
  std::vector<CUdeviceptr> from_;
  std::vector<std::size_t> bytes_;
  std::vector<CUDA_MEMCPY3D_BATCH_OP> strided_;
};

}  // namespace

std::unique_ptr<Queue> make_queue(Stream stream, int device_multiprocessors) {
  CUgreenCtx green = nullptr;
  check(driver().stream_green_context(stream.get(), &green), "inspecting a stream");
  int multiprocessors = device_multiprocessors;
  if (green != nullptr) {
    CUdevResource resource{};
    check(driver().green_context_resource(green, &resource, CU_DEV_RESOURCE_TYPE_SM),
          "counting a stream's multiprocessors");
    multiprocessors = static_cast<int>(resource.sm.smCount);
  }
  return std::make_unique<CudaQueue>(std::move(stream), multiprocessors);
}

std::unique_ptr<Event> make_event() { return std::make_unique<CudaEvent>(); }

}  // namespace seqweave::device::cuda
