// Attention over CPU ranks that mpirun starts, on one host or several:
//
//   mpirun -np 4 mpi_attention [RANKS_PER_NODE]
//
// The argument makes one host pose as several nodes. For GPUs, pass a CUDA device and tensors on
// it; the messenger is then not needed.

#include <mpi.h>

#include <cmath>
#include <cstdio>
#include <string>
#include <vector>

#include "seqweave/group.hpp"

namespace {

class MpiMessenger final : public seqweave::Messenger {
 public:
  std::string name() const override { return "mpi"; }

  void start(const std::vector<seqweave::Message>& sends,
             const std::vector<seqweave::Message>& receives) override {
    held_ = {sends, receives};
    requests_.clear();
    for (const auto& [peer, data, bytes] : receives) {
      MPI_Irecv(data.get(), static_cast<int>(bytes), MPI_BYTE, peer, 0, MPI_COMM_WORLD,
                &requests_.emplace_back());
    }
    for (const auto& [peer, data, bytes] : sends) {
      MPI_Isend(data.get(), static_cast<int>(bytes), MPI_BYTE, peer, 0, MPI_COMM_WORLD,
                &requests_.emplace_back());
    }
  }

  bool wait(std::chrono::duration<double> /*patience*/) override {
    int finished = 0;
    MPI_Testall(static_cast<int>(requests_.size()), requests_.data(), &finished,
                MPI_STATUSES_IGNORE);
    return finished != 0;
  }

 private:
  std::vector<std::vector<seqweave::Message>> held_;
  std::vector<MPI_Request> requests_;
};

seqweave::Bootstrap mpi_bootstrap() {
  seqweave::Bootstrap bootstrap;
  MPI_Comm_rank(MPI_COMM_WORLD, &bootstrap.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &bootstrap.size);
  bootstrap.all_gather = [size = bootstrap.size](std::span<const std::byte> mine) {
    std::vector<std::byte> all(mine.size() * size);
    const int bytes = static_cast<int>(mine.size());
    MPI_Allgather(mine.data(), bytes, MPI_BYTE, all.data(), bytes, MPI_BYTE, MPI_COMM_WORLD);
    return all;
  };
  bootstrap.connect = [] { return std::make_unique<MpiMessenger>(); };
  return bootstrap;
}

bool attend(const char* ranks_per_node) {
  const seqweave::Bootstrap bootstrap = mpi_bootstrap();
  seqweave::GroupOptions options;
  if (ranks_per_node != nullptr) {
    options.node = bootstrap.rank / std::max(1, std::stoi(ranks_per_node));
  }
  seqweave::Group group(bootstrap, seqweave::Device{}, options);

  // With queries of 0, every output is the mean of all ranks' values.
  const std::array<std::int64_t, 4> shape = {1, 256, 8, 64};
  std::vector<float> zeros(shape[1] * shape[2] * shape[3]);
  std::vector<float> values(zeros.size(), static_cast<float>(group.rank()));
  std::vector<float> output(zeros.size());
  const auto view = [&](std::vector<float>& data) {
    return seqweave::Tensor::packed(data.data(), seqweave::ElementType::Float32, {}, shape);
  };
  group.attention({view(zeros), view(zeros), view(values), view(output)});

  const seqweave::Stats stats = group.stats();
  std::printf("rank %d: %s over %s gave %g\n", group.rank(), stats.strategy.c_str(),
              stats.transport.c_str(), output.back());
  return std::abs(output.back() - (group.size() - 1) / 2.0) < 1e-5;
}

}  // namespace

int main(int count, char** arguments) {
  MPI_Init(&count, &arguments);
  try {
    const bool right = attend(count > 1 ? arguments[1] : nullptr);
    MPI_Finalize();
    return right ? 0 : 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return MPI_Abort(MPI_COMM_WORLD, 1);
  }
}
