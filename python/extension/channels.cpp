#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>

#include "allocation.hpp"
#include "arrays.hpp"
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
    PoolHandle handle;
    Side side;
    bool waits_for_room;
  };

  explicit End(Open open) : open_(std::make_shared<Open>(std::move(open))) {}

  /// Keep the pointer while the GIL is let go.
  [[nodiscard]] std::shared_ptr<Open> use() const {
    if (!open_) raise(Status::invalid_argument, "this side of the channel is closed");
    return open_;
  }
  void close() { open_.reset(); }
  [[nodiscard]] bool is_closed() const { return !open_; }

 private:
  std::shared_ptr<Open> open_;
};

/// A StandIn, which counts as a user of its pool.
struct StandInHandle {
  PoolHandle handle;
  std::optional<StandIn> stand_in;

  void close(bool has_died) {
    if (stand_in && has_died) stand_in->report_death();
    stand_in.reset();
    handle = {};
  }
};

void send_message(const End<Sender>& end, const HeldBlock* block, std::span<const std::byte> bytes,
                  nb::handle timeout) {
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

/// The commonest send. False, with nothing done, unless it is a plain array in this pool that a
/// descriptor can tell of.
bool try_to_send_array(const End<Sender>& end, nb::handle item, nb::handle timeout) {
  const auto location = is_exact_array(item) ? locate_array(item) : std::nullopt;
  if (!location || &location->block->membership() != end.use()->handle.membership.get())
    return false;
  const auto descriptor = describe_array(item, *location);
  if (!descriptor) return false;
  const auto bytes = descriptor->encode();
  if (!bytes) return false;
  const nb::object kept = nb::find(*location->block);  // Also if the array is not based on it.
  send_message(end, location->block, *bytes, timeout);
  return true;
}

nb::object allocate_message(const End<Sender>& end, std::size_t size, nb::handle timeout) {
  const SharedMembership membership = end.use()->handle.membership;
  std::optional<Wait> own_wait;
  const auto attempt = [&](Wait& wait) {
    const auto open = end.use();
    return wait.run(
        [&](Timeout slice) { return open->side.allocate(size, slice, array_alignment); });
  };
  return HeldBlock::of(
      membership, allocate_within(Wait::of(timeout, own_wait), end.use()->waits_for_room, attempt));
}

/// A NumPy array if the message is one, and else a tuple of a HeldBlock or None, and the inline
/// bytes.
nb::object unpack(const SharedMembership& membership, Message message, bool is_read_only) {
  nb::object held = nb::none();
  if (message.block() || message.hold()) {
    auto descriptor = ArrayDescriptor::decode(message.bytes(), message.payload().size());
    held = message.block() ? HeldBlock::of(membership, std::move(message.block()))
                           : HeldBlock::of(membership, std::move(message.hold()));
    if (descriptor) {
      descriptor->read_only = descriptor->read_only || is_read_only;
      if (nb::object array = make_array(held, *descriptor)) return array;
    }
  }
  return nb::make_tuple(held, nb::bytes(message.bytes().data(), message.bytes().size()));
}

nb::object receive_message(const End<Receiver>& end, nb::handle timeout, bool is_read_only) {
  for (Wait wait(timeout);;) {
    const auto open = end.use();
    auto received = wait.run([&](Timeout slice) { return open->side.receive(slice); });
    if (!wait.goes_on_after(received.status()))
      return unpack(open->handle.membership, value_of(std::move(received)), is_read_only);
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
             new (self) Self({PoolHandle::of_user(handle.membership), value_of(std::move(side)),
                              options.when_full.value_or(WhenFull::block) == WhenFull::block});
           })
      .def("close", &Self::close)
      .def("is_closed", &Self::is_closed)
      .def("stand_in",
           [](const Self& self) {
             return StandInHandle{self.use()->handle, value_of(self.use()->side.stand_in())};
           })
      .def("descriptor", [](const Self& self) { return value_of(self.use()->side.descriptor()); })
      .def("peers", [](const Self& self) { return value_of(self.use()->side.peers()); })
      .def("capacity", [](const Self& self) { return self.use()->side.capacity(); })
      .def("dropped", [](const Self& self) { return self.use()->side.dropped(); });
}

}  // namespace

void bind_channels(nb::module_& module) {
  nb::class_<StandInHandle>(module, "StandIn", nb::is_final())
      .def("close", &StandInHandle::close, "has_died"_a);
  bind_end<Sender, &Pool::sender>(module, "SendingEnd")
      .def("waits_for_room", [](const End<Sender>& end) { return end.use()->waits_for_room; })
      .def("allocate", allocate_message, "size"_a, "timeout"_a.none())
      .def("try_to_send_array", try_to_send_array, "item"_a.none(), "timeout"_a.none())
      .def(
          "send",
          [](const End<Sender>& end, const HeldBlock* block, const nb::bytes& bytes,
             nb::handle timeout) {
            send_message(end, block, {static_cast<const std::byte*>(bytes.data()), bytes.size()},
                         timeout);
          },
          "block"_a.none(), "inline"_a, "timeout"_a.none());
  bind_end<Receiver, &Pool::receiver>(module, "ReceivingEnd")
      .def("receive", receive_message, "timeout"_a.none(), "readonly"_a);
}

}  // namespace pinpool::python
