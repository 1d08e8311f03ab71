#include "backends/xpmem/ability.hpp"

#include "backends/xpmem/library.hpp"
#include "core/error.hpp"

namespace pinpool::xpmem {

Result<std::string> describe_ability() {
  const auto& library = Library::load();
  if (!library) return core::Failure(library.error());
  return core::format("peers can map any host memory; the driver's version is {:#x}",
                      library->version());
}

}  // namespace pinpool::xpmem
