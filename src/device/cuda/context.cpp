#include <algorithm>

#include "base/fail.hpp"
#include "device/backends.hpp"
#include "device/cuda/green_context.hpp"
#include "device/cuda/queue.hpp"

namespace seqweave::device {
namespace {

using cuda::check;

cuda::Stream make_stream(const cuda::GreenContext& green) {
  cudaStream_t stream = nullptr;
  if (green) {
    check(cuda::driver().create_green_stream(&stream, green.get(), CU_STREAM_NON_BLOCKING, 0),
          "creating a stream");
  } else {
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
  }
  // The capture keeps the green context alive for as long as its stream.
  return {stream, [green](cudaStream_t owned) { cudaStreamDestroy(owned); }};
}

class CudaContext final : public Context {
 public:
  CudaContext(int ordinal, Share share) {
    cudaDeviceProp card{};
    check(cudaGetDeviceProperties(&card, ordinal), "reading the GPU's properties");
    properties_ = {.device = {DeviceKind::Cuda, ordinal},
                   .name = card.name,
                   .uuid = std::string(card.uuid.bytes, sizeof(card.uuid.bytes)),
                   .compute_capability = card.major * 10 + card.minor};
    check(cudaDeviceGetAttribute(&properties_.numa_node, cudaDevAttrHostNumaId, ordinal),
          "asking for the GPU's NUMA node");
    multiprocessors_ = card.multiProcessorCount;
    const Guard active = activate();
    if (share.count > 1) {
      green_ = cuda::make_green_context(ordinal, share);
    }
    table_stream_ = make_stream(nullptr);
    table_queue_ = cuda::make_queue(table_stream_, multiprocessors_);
  }

  const Properties& properties() const override { return properties_; }

  Guard activate() const override { return cuda::activate(properties_.device.index); }

  Memory allocate(std::size_t bytes) override {
    void* data = nullptr;
    check(cudaMalloc(&data, std::max<std::size_t>(bytes, 1)),
          fmt::format("allocating {} bytes on {}", bytes, to_string(properties_.device)).c_str());
    return {static_cast<std::byte*>(data), cudaFree};
  }

  Memory upload(std::span<const std::byte> bytes, Queue& reader) override {
    const char* const action = "copying tables to the GPU";
    void* data = nullptr;
    check(cudaMallocAsync(&data, std::max<std::size_t>(bytes.size(), 1), table_stream_.get()),
          action);
    Memory memory(static_cast<std::byte*>(data), [stream = table_stream_](std::byte* block) {
      cudaFreeAsync(block, stream.get());
    });
    // The driver takes its own copy of pageable memory before this returns.
    check(cudaMemcpyAsync(data, bytes.data(), bytes.size(), cudaMemcpyHostToDevice,
                          table_stream_.get()),
          action);
    const std::unique_ptr<Event> uploaded = make_event();
    table_queue_->record(*uploaded);
    reader.wait(*uploaded);
    return memory;
  }

  Guard pin(std::span<std::byte> host) override {
    check(cudaHostRegister(host.data(), host.size(),
                           cudaHostRegisterPortable | cudaHostRegisterMapped),
          fmt::format("pinning {} bytes of host memory", host.size()).c_str());
    Guard registration(host.data(), cudaHostUnregister);
    void* mapped = nullptr;
    check(cudaHostGetDevicePointer(&mapped, host.data(), 0), "mapping host memory");
    if (mapped != host.data()) {
      fail<DeviceError>("{} cannot use pinned memory by its host address", properties_.name);
    }
    return registration;
  }

  std::unique_ptr<Queue> make_queue() override {
    return cuda::make_queue(make_stream(green_), multiprocessors_);
  }

  std::unique_ptr<Queue> borrow_queue(void* stream) override {
    auto* handle = static_cast<cudaStream_t>(stream);
    cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    check(cudaStreamIsCapturing(handle, &capture), "inspecting the caller's stream");
    if (capture != cudaStreamCaptureStatusNone) {
      fail(
          "the stream is being captured into a CUDA graph, which seqweave does not support: a "
          "replay would use stale signals and tables; call it outside the capture");
    }
    return cuda::make_queue({handle, [](cudaStream_t /*unowned*/) {}}, multiprocessors_);
  }

  std::unique_ptr<Event> make_event() override { return cuda::make_event(); }

  bool has_finished(Queue& queue) override {
    const cudaError_t status = cudaStreamQuery(cuda::stream_of(queue));
    if (status != cudaErrorNotReady) {
      check(status, "asking whether a stream has finished");
    }
    return status == cudaSuccess;
  }

  bool has_failed() const override {
    // Any call returns such an error. This one neither waits nor disturbs a graph's capture.
    cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    return cudaStreamIsCapturing(table_stream_.get(), &capture) != cudaSuccess;
  }

 private:
  Properties properties_;
  int multiprocessors_ = 0;
  cuda::GreenContext green_;
  cuda::Stream table_stream_;
  std::unique_ptr<Queue> table_queue_;  ///< Of that stream.
};

}  // namespace

int cuda_device_count() {
  int count = 0;
  if (cudaGetDeviceCount(&count) != cudaSuccess) {
    cudaGetLastError();
    return 0;
  }
  return count;
}

std::unique_ptr<Context> open_cuda_context(int ordinal, Share share) {
  int count = 0;
  check(cudaGetDeviceCount(&count), fmt::format("looking for cuda:{}", ordinal).c_str());
  if (ordinal < 0 || ordinal >= count) {
    fail("device is cuda:{}; expected cuda:0 to cuda:{}", ordinal, count - 1);
  }
  return std::make_unique<CudaContext>(ordinal, share);
}

}  // namespace seqweave::device
