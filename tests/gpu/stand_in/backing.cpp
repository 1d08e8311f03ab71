#include "backing.hpp"

#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>

namespace stand_in {
namespace {

constexpr std::uint64_t magic = 0x6e69'2d64'6e61'7473;
constexpr std::size_t header_size = std::size_t{64} << 10U;
static_assert(sizeof(Backing::Header) <= header_size);

std::array<std::size_t, device_count> charged{};

std::size_t& charge_on(pinpool::cuda::Device device) {
  return charged.at(static_cast<std::size_t>(device));
}

Backing::Header* map_file(int file, std::size_t size) {
  void* const start = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  return start == MAP_FAILED ? nullptr : static_cast<Backing::Header*>(start);
}

}  // namespace

std::shared_ptr<Backing> Backing::create(std::size_t size,
                                         const pinpool::cuda::ChunkProperties& properties) {
  pinpool::os::Descriptor file(::memfd_create("cuda-stand-in", MFD_CLOEXEC));
  if (!file || ::ftruncate(file.get(), static_cast<off_t>(header_size + size)) != 0) return nullptr;
  Header* const header = map_file(file.get(), header_size + size);
  if (header == nullptr) return nullptr;
  header->magic = magic;
  header->identity = random_number();
  header->size = size;
  header->properties = properties;
  return std::make_shared<Backing>(header, std::move(file));
}

std::shared_ptr<Backing> Backing::adopt(int descriptor) {
  std::uint64_t found = 0;
  struct stat status{};
  if (::fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode) ||
      ::pread(descriptor, &found, sizeof found, 0) < 0 || found != magic) {
    return nullptr;
  }
  Header* const header = map_file(descriptor, static_cast<std::size_t>(status.st_size));
  if (header == nullptr) return nullptr;
  return std::make_shared<Backing>(header, pinpool::os::Descriptor());
}

std::size_t Backing::bytes_on(pinpool::cuda::Device device) { return charge_on(device); }

Backing::Backing(Header* header, pinpool::os::Descriptor file) noexcept
    : header_(header), file_(std::move(file)) {
  if (is_own()) charge_on(device()) += size();
}

Backing::~Backing() {
  if (is_own()) charge_on(device()) -= size();
  ::munmap(header_, header_size + size());
}

std::byte* Backing::data() const noexcept {
  return reinterpret_cast<std::byte*>(header_) + header_size;
}

std::uint64_t random_number() {
  std::uint64_t number = 0;
  if (::getrandom(&number, sizeof number, 0) < 0) std::abort();
  return number;
}

}  // namespace stand_in
