#include <algorithm>
#include <optional>
#include <span>

#include "state.hpp"

namespace stand_in {
namespace {

/// Where the bytes of one side of a copy really are.
struct Side {
  std::vector<std::span<std::byte>> pieces;
  bool is_on_device = false;
  bool is_synchronous = false;
};

bool allows(const Buffer& buffer, Protection needed) {
  if (buffer.kind != Kind::chunk && buffer.kind != Kind::host_pin) return true;
  return buffer.access.at(static_cast<std::size_t>(current_context()->device)) >= needed;
}

/// A range stays within one allocation or pin, or within chunks that follow each other.
std::optional<Side> resolve(DevicePointer address, std::size_t size, Protection needed) {
  Side side{.pieces = {}, .is_on_device = is_device_address(address)};
  while (size != 0) {
    const auto found = buffer_at(address);
    if (found == state().buffers.end()) {
      if (side.is_on_device) return std::nullopt;
      side.pieces.emplace_back(static_cast<std::byte*>(host_pointer(address)), size);
      break;
    }
    const Buffer& buffer = found->second;
    const std::size_t offset = address - found->first;
    const std::size_t part = std::min(size, buffer.size - offset);
    if (!allows(buffer, needed)) return std::nullopt;
    if (buffer.kind != Kind::chunk && (part != size || !side.pieces.empty())) return std::nullopt;
    if (buffer.kind == Kind::opened &&
        buffer.backing->buffer_id_at(buffer.offset) != buffer.exporters_id) {
      note_misuse("an import was used after its exporter had freed it");
    }
    side.pieces.emplace_back(buffer.backing ? buffer.backing->data() + buffer.offset + offset
                                            : static_cast<std::byte*>(host_pointer(address)),
                             part);
    side.is_synchronous = buffer.is_synchronous || buffer.kind == Kind::host_pin;
    address += part;
    size -= part;
  }
  return side;
}

std::byte mask_of(const Side& side) { return side.is_on_device ? Backing::mask : std::byte{}; }

/// Only a copy into device memory, from anything but a pin, may return before it is done.
Code deliver(const Side& to, std::vector<std::byte> bytes, std::byte their_mask, bool must_finish) {
  state().unfinished = [to, bytes = std::move(bytes), mask = their_mask ^ mask_of(to)] {
    auto next = bytes.begin();
    for (const auto piece : to.pieces) {
      const auto end = next + std::ssize(piece);
      std::transform(next, end, piece.begin(), [mask](std::byte one) { return one ^ mask; });
      next = end;
    }
  };
  if (must_finish || to.is_synchronous || !to.is_on_device) synchronize();
  return Code::success;
}

}  // namespace

Code cuMemcpy(DevicePointer to, DevicePointer from, std::size_t size) {
  return in_context([&] {
    synchronize();
    const auto target = resolve(to, size, Protection::read_write);
    const auto source = resolve(from, size, Protection::read);
    if (!target || !source || to == 0 || from == 0) return Code::invalid_value;
    if (has_fault("lose-writes") && target->is_on_device &&
        !buffer_at(to)->second.backing->is_own()) {
      return Code::success;
    }
    if (has_fault("lose-downloads") && !target->is_on_device && target->is_synchronous) {
      return Code::success;
    }
    std::vector<std::byte> bytes;
    bytes.reserve(size);
    for (const auto piece : source->pieces) bytes.insert(bytes.end(), piece.begin(), piece.end());
    return deliver(*target, std::move(bytes), mask_of(*source), source->is_synchronous);
  });
}

Code cuMemsetD8_v2(DevicePointer to, unsigned char value, std::size_t size) {
  return in_context([&] {
    synchronize();
    const auto target = resolve(to, size, Protection::read_write);
    if (!target || buffer_at(to) == state().buffers.end()) return Code::invalid_value;
    return deliver(*target, std::vector(size, std::byte{value}), {}, false);
  });
}

Code cuCtxSynchronize() { return cuStreamSynchronize(nullptr); }

Code cuStreamSynchronize(StreamHandle stream) {
  if (stream != nullptr) return finish(stream);
  return in_context([&] {
    synchronize();
    return Code::success;
  });
}

}  // namespace stand_in
