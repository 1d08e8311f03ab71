#include "backends/verbs/adapters.hpp"

#include <span>
#include <system_error>

#include "core/error.hpp"

namespace pinpool::verbs {
namespace {

Result<Adapter> open_adapter(const Library& library, ibv_device* device) {
  const char* const name = device->name;
  Adapter adapter{&library, {library.open_device(device), library.close_device}};
  const int error =
      adapter.context ? library.query_device(adapter.context.get(), adapter.attributes) : errno;
  if (!adapter.context || error != 0) {
    return core::fail(Status::unsupported,
                      "cannot open {}: {}; give this user or container access to /dev/infiniband",
                      name, std::generic_category().message(error));
  }
  while (adapter.port_number < adapter.attributes.orig_attr.phys_port_cnt) {
    if (library.query_port(adapter.context.get(), ++adapter.port_number, adapter.port) == 0 &&
        adapter.port.state == IBV_PORT_ACTIVE) {
      return adapter;
    }
  }
  return core::fail(Status::unsupported,
                    "{} has no active port; check its link (`rdma link`), and on InfiniBand the "
                    "subnet manager",
                    name);
}

}  // namespace

Result<std::vector<Adapter>> open_active_adapters() {
  auto loaded = Library::load();
  PINPOOL_TRY(loaded);
  const Library& library = **loaded;
  int count = 0;
  const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> devices(
      library.get_device_list(&count), library.free_device_list);
  if (!devices || count == 0) {
    return core::fail(Status::unsupported,
                      "{}; load an adapter's driver and ib_uverbs and install its provider, or add "
                      "Soft-RoCE with `rdma link add rxe0 type rxe netdev INTERFACE`",
                      !devices && errno == ENOSYS ? "the kernel offers no RDMA"
                                                  : "libibverbs finds no RDMA device");
  }
  std::vector<Adapter> adapters;
  std::string reasons;
  for (ibv_device* const device : std::span(devices.get(), static_cast<std::size_t>(count))) {
    if (auto adapter = open_adapter(library, device)) {
      adapters.push_back(std::move(*adapter));
    } else {
      reasons.append(reasons.empty() ? "" : "; ").append(adapter.error().message());
    }
  }
  if (adapters.empty()) return core::Failure(Error(Status::unsupported, reasons));
  return adapters;
}

}  // namespace pinpool::verbs
