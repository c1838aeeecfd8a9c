#include "kernel_support/fixture.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <utility>

#include "kernel_support/comparison.hpp"
#include "kernels/cpu/attention.hpp"

namespace seqweave::kernels::test {
namespace {

const std::map<std::string, cpu::InstructionSet>& narrower_cpu_kernels() {
  static const std::map<std::string, cpu::InstructionSet> kernels = {
      {"cpu_avx2", cpu::InstructionSet::Avx2}, {"cpu_portable", cpu::InstructionSet::Portable}};
  return kernels;
}

Device device_of(const std::string& kernel) {
  return {.kind = kernel.starts_with("cpu") ? DeviceKind::Cpu : DeviceKind::Cuda};
}

/// Empty if the kernel can run.
std::string obstacle(const std::string& kernel) {
  if (narrower_cpu_kernels().contains(kernel)) {
    const bool supported = cpu::is_supported(narrower_cpu_kernels().at(kernel));
    return supported ? "" : "this processor lacks its instructions";
  }
  const Device device = device_of(kernel);
  if (device.kind == DeviceKind::Cuda && device::cuda_device_count() == 0) {
    return "there is no GPU, or this build has no CUDA";
  }
  const device::Properties properties = device::open_context(device)->properties();
  const std::vector<std::string> names = attention_kernel_names(properties);
  return std::ranges::count(names, kernel) == 1 ? "" : "it does not run on " + properties.name;
}

std::unique_ptr<AttentionKernel> make_kernel(const std::string& name, device::Context& context) {
  if (narrower_cpu_kernels().contains(name)) {
    return cpu::make_attention(narrower_cpu_kernels().at(name));
  }
  return make_attention_kernel(name, context);
}

struct Problem {
  explicit Problem(const Scenario& scenario)
      : inputs(scenario), reference(compute_reference(scenario, inputs)) {}

  Image inputs;
  Reference reference;
};

/// Kernels follow each other in the order of tests, so only the last problem is worth keeping.
const Problem& shared_problem(const Scenario& scenario) {
  static std::string last_key;
  static std::unique_ptr<Problem> last_problem;
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  const std::string name = test.name();
  const std::string key =
      fmt::format("{} {} {} {}", test.test_suite_name(), name.substr(0, name.find('/')),
                  to_string(scenario.type()), scenario.head_dim());
  if (key != last_key) {
    last_problem = std::make_unique<Problem>(scenario);
    last_key = key;
  }
  return *last_problem;
}

/// A copy of an image on the device.
class DeviceImage {
 public:
  DeviceImage(const Image& image, device::Context& context) : device_(context.properties().device) {
    for (const Buffer& buffer : image.buffers) {
      buffers_.push_back(context.allocate(buffer.bytes.size()));
    }
  }

  /// The memory as the launch leaves it.
  Image run(AttentionLaunch& launch, Image image, device::Queue& queue) {
    for (std::size_t index = 0; index < buffers_.size(); ++index) {
      const std::vector<std::byte>& host = image.buffers[index].bytes;
      queue.copy({{{.to = buffers_[index].get(), .from = host.data(), .bytes = host.size()}}});
    }
    launch.run(image.tensors(buffers_, device_), queue);
    queue.synchronize();
    for (std::size_t index = 0; index < buffers_.size(); ++index) {
      std::vector<std::byte>& host = image.buffers[index].bytes;
      queue.copy({{{.to = host.data(), .from = buffers_[index].get(), .bytes = host.size()}}});
    }
    queue.synchronize();
    return image;
  }

 private:
  Device device_;
  std::vector<device::Memory> buffers_;
};

}  // namespace

std::ostream& operator<<(std::ostream& stream, const Configuration& configuration) {
  return stream << configuration.kernel << '_' << to_string(configuration.type) << '_'
                << configuration.head_dim;
}

std::vector<Configuration> configurations(const std::vector<int>& head_dims) {
  std::vector<Configuration> all;
  for (const int head_dim : head_dims) {
    for (const auto type : {ElementType::BFloat16, ElementType::Float16, ElementType::Float32}) {
      for (const char* kernel : {"cpu", "cpu_avx2", "cpu_portable", "sm90", "sm80"}) {
        if (type != ElementType::Float32 || device_of(kernel).kind == DeviceKind::Cpu) {
          all.push_back({kernel, type, head_dim});
        }
      }
    }
  }
  return all;
}

void KernelFixture::SetUp() {
  const std::string reason = obstacle(GetParam().kernel);
  if (!reason.empty()) {
    GTEST_SKIP() << "kernel " << GetParam().kernel << ": " << reason;
  }
}

void KernelFixture::check(const Scenario& scenario, device::Share share) {
  const Problem& problem = shared_problem(scenario);
  const auto context = device::open_context(device_of(GetParam().kernel), share);
  const device::Guard active = context->activate();
  const auto kernel = make_kernel(GetParam().kernel, *context);
  const auto queue = context->make_queue();
  DeviceImage first_copy(problem.inputs, *context);
  DeviceImage second_copy(problem.inputs, *context);

  Image before = problem.inputs;
  for (int index = 0; index < std::ssize(scenario.launches()); ++index) {
    SCOPED_TRACE(fmt::format("launch {} on {} processors", index, queue->processors()));
    device::Tables tables;
    const auto launch = kernel->prepare(scenario.launches()[index], queue->processors(), tables);
    tables.load(*context, *queue);
    Image after = first_copy.run(*launch, before, *queue);
    EXPECT_TRUE(wrote_only_its_rows(scenario, index, before, after));
    ASSERT_TRUE(matches_reference(scenario, problem.reference, index, after));
    EXPECT_TRUE(same_bits(second_copy.run(*launch, before, *queue), after)) << "on a second run";
    before = std::move(after);
  }
}

}  // namespace seqweave::kernels::test
