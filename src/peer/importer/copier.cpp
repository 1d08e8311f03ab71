#include "peer/importer/copier.hpp"

namespace pinpool::peer {

using core::Range;

Result<> Copier::copy(const Token& token, Rights direction, std::span<const Stretch> stretches,
                      Copy how) noexcept {
  const auto attempt = [&]() -> Result<> {
    if (how < Copy::automatic || how > Copy::bounce) {
      return core::fail(Status::invalid_argument, "{} is no way to copy", static_cast<int>(how));
    }
    const auto target = cache_.resolve(token);
    PINPOOL_TRY(target);
    for (const Stretch& stretch : stretches) {
      PINPOOL_TRY(check_use(token, target->terms, stretch.remote, direction));
      if (stretch.local == nullptr)
        return core::fail_literal(Status::invalid_argument, "a local buffer is null");
    }
    if (target->terms.way == Way::importer) {
      return core::fail_literal(Status::unsupported,
                                "pinpool cannot copy an importer's memory; map it, and copy with "
                                "that device's own calls");
    }
    if (!target->terms.is_host() && how > Copy::map) {
      return core::fail_literal(Status::unsupported,
                                "CMA and the bounce buffer cannot reach a GPU's memory");
    }
    auto copied = copy_checked(*target, {token, direction, stretches},
                               target->terms.is_host() ? choose(how) : Copy::map);
    // An owner that has revoked the token may have reused the memory, and one that has ended may
    // have left its PID to another. Either is also the cause of any failure.
    os::fence(std::memory_order_acquire);
    PINPOOL_TRY(target->recheck());
    return copied;
  };
  return core::guarded([&] { return ImportCache::reconnecting(attempt); });
}

Result<> Copier::copy_lists(const Token& token, Rights direction, std::size_t remote_count,
                            const std::function<RemoteRange(std::size_t)>& remote,
                            std::size_t local_count,
                            const std::function<std::span<const std::byte>(std::size_t)>& local,
                            Copy how) noexcept {
  return core::guarded([&]() -> Result<> {
    std::vector<Stretch> stretches;
    std::span<const std::byte> buffer;
    std::size_t next = 0;
    const auto has_local_bytes = [&] {
      while (buffer.empty() && next < local_count) buffer = local(next++);
      return !buffer.empty();
    };
    for (std::size_t at = 0; at < remote_count; ++at) {
      for (RemoteRange left = remote(at); left.size != 0;) {
        if (!has_local_bytes()) {
          return core::fail_literal(Status::invalid_argument,
                                    "the remote ranges have more bytes than the local buffers");
        }
        const std::size_t size = std::min(left.size, buffer.size());
        stretches.push_back(
            {range_of({left.address, size}), const_cast<std::byte*>(buffer.data())});
        left = {left.address + size, left.size - size};
        buffer = buffer.subspan(size);
      }
    }
    if (!has_local_bytes()) return copy(token, direction, stretches, how);
    return core::fail_literal(Status::invalid_argument,
                              "the local buffers have more bytes than the remote ranges");
  });
}

std::optional<Way> Copier::way_to_map(const Target& target, Range range, Copy how) const {
  if (how > Copy::map) return std::nullopt;
  const std::optional<Way> way = cache_.way_to_map(target, range);
  if (how == Copy::map) return way;
  if (way == Way::xpmem && target.contact->has_xpmem_failed) return std::nullopt;
  // A new mapping would need the owner, and CMA does not.
  if (target.contact->link->is_overdue() &&
      target.contact->cma.why_not(*target.contact->link) == nullptr)
    return std::nullopt;
  return range.size() <= cache_.settings().limits.bytes ? way : std::nullopt;
}

Result<> Copier::copy_checked(const Target& target, const Transfer& transfer, Copy how) {
  std::vector<Stretch> unmapped;
  bool gives_up = how > Copy::map;
  for (const Stretch& stretch : transfer.stretches) {
    if (!target.contact) {
      PINPOOL_TRY(copy_through(target, transfer.direction, stretch, stretch.remote.bytes().data()));
      continue;
    }
    const auto way = gives_up ? std::nullopt : way_to_map(target, stretch.remote, how);
    if (way || how == Copy::map) {
      auto copied = copy_mapped(target, transfer.direction, stretch, how);
      if (copied) continue;
      if (how == Copy::map || copied.error().system_errno() == Link::lost_errno) return copied;
      gives_up = true;
      const Status status = copied.status();
      if (way == Way::xpmem && status != Status::limit_reached && status != Status::timed_out &&
          copied.error().system_errno() != EFAULT && target.recheck()) {
        target.contact->has_xpmem_failed = true;
      }
    }
    unmapped.push_back(stretch);
  }
  if (unmapped.empty()) return {};
  PINPOOL_TRY(target.recheck());
  return copy_unmapped(*target.contact, {transfer.token, transfer.direction, unmapped}, how);
}

Result<> Copier::copy_through(const Target& target, Rights direction, const Stretch& stretch,
                              std::byte* mapped) {
  const std::size_t size = stretch.remote.size();
  if (target.terms.is_host()) {
    copy_bytes(direction, stretch.local, mapped, size);
    return {};
  }
  const auto gpu = cache_.openers().gpu();
  PINPOOL_TRY(gpu);
  return direction == Rights::read ? (*gpu)->copy(stretch.local, mapped, size)
                                   : (*gpu)->copy(mapped, stretch.local, size);
}

Result<> Copier::copy_mapped(const Target& target, Rights direction, const Stretch& stretch,
                             Copy how) {
  Result<Held> held = cache_.try_hit(target.token, stretch.remote.begin, stretch.remote.size(),
                                     static_cast<unsigned>(direction));
  if (!held->hold) held = cache_.acquire(target, stretch.remote, Flags::none);
  PINPOOL_TRY(held);
  auto copied = core::guarded([&]() -> Result<> {
    if (!leaves_it_to_the_kernel(Import::of(held->hold.entry()), how))
      return copy_through(target, direction, stretch, held->local);
    const auto done =
        copy_attached_bytes(direction, stretch.local, held->local, stretch.remote.size());
    if (done) return {};
    return core::fail_system(done.error(), "cannot copy through an XPMEM attachment");
  });
  cache_.release(held->hold);
  return copied;
}

Result<> Copier::copy_unmapped(Contact& contact, const Transfer& transfer, Copy how) {
  Link& link = *contact.link;
  if (how != Copy::bounce) {
    if (contact.cma.why_not(link) == nullptr) {
      auto copied = contact.cma.copy(link, transfer);
      if (copied) ++cache_.cma_copies;
      if (copied || contact.cma.why_not(link) == nullptr) return copied;
    }
    if (how == Copy::cma) return contact.cma.refusal(link);
    cache_.fallback = contact.cma.why_not(link);
  }
  PINPOOL_TRY(contact.bounce.copy(link, transfer));
  ++cache_.bounce_copies;
  return {};
}

Result<Way> Copier::way(const Token& token, RemoteRange range) noexcept {
  return core::guarded([&]() -> Result<Way> {
    const auto target = cache_.resolve(token);
    PINPOOL_TRY(target);
    PINPOOL_TRY(check_use(token, target->terms, range_of(range), Rights{}));
    if (!target->contact) return Way::local;
    if (!target->terms.is_host()) return target->terms.way;
    const Copy how = choose(Copy::automatic);
    if (const auto way = way_to_map(*target, range_of(range), how)) return *way;
    if (how == Copy::map) {
      return core::fail_literal(Status::unsupported,
                                "the option copy is map, and nothing can map the range");
    }
    if (how == Copy::bounce) return Way::bounce;
    const char* cause = target->contact->cma.why_not(*target->contact->link);
    if (cause == nullptr) return Way::cma;
    if (how == Copy::cma) return target->contact->cma.refusal(*target->contact->link);
    cache_.fallback = cause;
    return Way::bounce;
  });
}

}  // namespace pinpool::peer
