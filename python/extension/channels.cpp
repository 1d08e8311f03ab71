#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>

#include "blocks.hpp"
#include "parts.hpp"
#include "pools.hpp"

namespace pinpool::python {
namespace {

using namespace nb::literals;

/// One side of a channel, which one thread may close while others wait on it.
template <class Side>
class End {
 public:
  struct Open {
    SharedMembership membership;
    Side side;
  };

  End(SharedMembership membership, Side side)
      : open_(std::make_shared<Open>(Open{std::move(membership), std::move(side)})) {}

  /// Keep the pointer while the GIL is let go.
  [[nodiscard]] std::shared_ptr<Open> use() const {
    if (!open_) raise(Status::invalid_argument, "this side of the channel is closed");
    return open_;
  }
  void close() { open_.reset(); }

 private:
  std::shared_ptr<Open> open_;
};

void send_message(const End<Sender>& end, const HeldBlock* block, const nb::bytes& inline_bytes,
                  nb::handle timeout) {
  const std::span bytes(static_cast<const std::byte*>(inline_bytes.data()), inline_bytes.size());
  std::optional<Wait> own_wait;
  for (Wait& wait = Wait::of(timeout, own_wait);;) {
    const auto open = end.use();
    auto sent = wait.run([&](Timeout slice) {
      return block != nullptr ? open->side.send(block->hold(), bytes, slice)
                              : open->side.send(bytes, slice);
    });
    if (!wait.goes_on_after(sent.status())) return value_of(std::move(sent));
  }
}

nb::tuple receive_message(const End<Receiver>& end, nb::handle timeout) {
  for (Wait wait(timeout);;) {
    const auto open = end.use();
    auto received = wait.run([&](Timeout slice) { return open->side.receive(slice); });
    if (wait.goes_on_after(received.status())) continue;
    Message message = value_of(std::move(received));
    Hold hold = message.block() ? value_of(open->membership->pool.share(std::move(message.block())))
                                : std::move(message.hold());
    return nb::make_tuple(hold ? HeldBlock::of(open->membership, std::move(hold)) : nb::none(),
                          nb::bytes(message.bytes().data(), message.bytes().size()));
  }
}

template <class Side, auto open_side>
nb::class_<End<Side>> bind_end(nb::module_& module, const char* name) {
  using Self = End<Side>;
  return nb::class_<Self>(module, name, nb::is_final())
      .def("__init__",
           [](Self* self, const PoolHandle& handle, const std::string& channel,
              const OptionTexts& texts) {
             auto options = options_from<ChannelOptions>(texts);
             options.interruptible = true;
             auto side = without_gil([&] { return (handle.pool().*open_side)(channel, options); });
             new (self) Self(handle.membership, value_of(std::move(side)));
           })
      .def("close", &Self::close)
      .def("handle", [](const Self& self) { return PoolHandle{self.use()->membership}; })
      .def("descriptor", [](const Self& self) { return value_of(self.use()->side.descriptor()); })
      .def("peers", [](const Self& self) { return value_of(self.use()->side.peers()); })
      .def("capacity", [](const Self& self) { return self.use()->side.capacity(); })
      .def("dropped", [](const Self& self) { return self.use()->side.dropped(); });
}

}  // namespace

void bind_channels(nb::module_& module) {
  bind_end<Sender, &Pool::sender>(module, "SendingEnd")
      .def("send", send_message, "block"_a.none(), "inline"_a, "timeout"_a.none());
  bind_end<Receiver, &Pool::receiver>(module, "ReceivingEnd")
      .def("receive", receive_message, "timeout"_a.none());
}

}  // namespace pinpool::python
