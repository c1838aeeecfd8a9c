#include "messenger.hpp"

#include "seqweave/error.hpp"

namespace seqweave {
namespace {

/// Pairs of a peer and its bytes, which keep their memory alive.
nb::list to_python(const std::vector<Message>& messages) {
  using Owner = std::shared_ptr<std::byte>;
  nb::list pairs;
  for (const Message& message : messages) {
    const nb::capsule owner(new Owner(message.data),
                            [](void* held) noexcept { delete static_cast<Owner*>(held); });
    const nb::ndarray<nb::pytorch, std::uint8_t, nb::device::cpu> bytes(message.data.get(),
                                                                        {message.bytes}, owner);
    pairs.append(nb::make_tuple(message.peer, bytes));
  }
  return pairs;
}

class PythonMessenger final : public Messenger {
 public:
  explicit PythonMessenger(nb::object messenger) : messenger_(std::move(messenger)) {}
  PythonMessenger(const PythonMessenger&) = delete;
  PythonMessenger& operator=(const PythonMessenger&) = delete;

  ~PythonMessenger() override {
    const nb::gil_scoped_acquire gil;
    try {
      messenger_.attr("close")();
    } catch (nb::python_error& error) {
      error.discard_as_unraisable("closing seqweave's gloo group");
    }
    messenger_.reset();
  }

  std::string name() const override { return "gloo"; }

  void start(const std::vector<Message>& sends, const std::vector<Message>& receives) override {
    const nb::gil_scoped_acquire gil;
    messenger_.attr("start")(to_python(sends), to_python(receives));
  }

  bool wait(std::chrono::duration<double> patience) override {
    const nb::gil_scoped_acquire gil;
    const nb::object outcome = messenger_.attr("wait")(patience.count());
    if (nb::isinstance<nb::str>(outcome)) {
      throw GroupError(nb::cast<std::string>(outcome));
    }
    return nb::cast<bool>(outcome);
  }

 private:
  nb::object messenger_;
};

}  // namespace

std::unique_ptr<Messenger> wrap_messenger(nb::object messenger) {
  return std::make_unique<PythonMessenger>(std::move(messenger));
}

}  // namespace seqweave
