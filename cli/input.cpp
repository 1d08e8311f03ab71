#include "input.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <vector>

#include "core/text.hpp"
#include "failure.hpp"

namespace pinpool::cli {
namespace {

constexpr std::size_t largest_fixed_buffer = 1_GiB;
constexpr auto at_file_position = ~std::uint64_t{0};

std::string meaning(int negated_errno) { return std::generic_category().message(-negated_errno); }

}  // namespace

Input Input::open(const std::string& path) {
  const bool is_standard = path == "-";
  std::string label = is_standard ? "standard input" : core::quoted(path);
  const int file = is_standard ? ::fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                               : ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  os::Descriptor opened(or_throw(file, "cannot open " + label));
  return of(std::move(opened), std::move(label));
}

Input Input::of(os::Descriptor file, std::string label) {
  struct stat status{};
  or_throw(::fstat(file.get(), &status), "cannot read " + label);
  if (S_ISDIR(status.st_mode))
    throw std::runtime_error("cannot send " + label + ": it is a folder");
  Input input{std::move(file), std::move(label), std::nullopt};
  if (S_ISREG(status.st_mode) && status.st_size > 0) input.size = status.st_size;
  return input;
}

PoolReader::PoolReader(const Input& input, Pool& pool)
    : input_(input),
      pool_(pool),
      piece_size_(std::min(pool.stats().value().piece_size, largest_fixed_buffer)),
      registered_size_(pool.size()) {
  io_uring ring{};
  if (const int error = io_uring_queue_init(2, &ring, 0); error < 0) {
    fall_back("io_uring is refused: " + meaning(error));
    return;
  }
  ring_ = ring;
  pin_ = pool_.pin({pool_.base(), registered_size_}).value();
  std::vector<iovec> pieces;
  for (std::size_t offset = 0; offset < registered_size_; offset += piece_size_) {
    pieces.push_back({pool_.base() + offset, std::min(piece_size_, registered_size_ - offset)});
  }
  const int error =
      io_uring_register_buffers(&*ring_, pieces.data(), static_cast<unsigned>(pieces.size()));
  if (error == -ENOMEM) {
    rlimit limit{};
    ::getrlimit(RLIMIT_MEMLOCK, &limit);
    fall_back(core::format("cannot pin {}: RLIMIT_MEMLOCK is {} for all of this user's processes",
                           core::size_text(registered_size_), core::size_text(limit.rlim_cur)));
  } else if (error < 0) {
    fall_back("io_uring refuses the pool as its buffers: " + meaning(error));
  }
}

PoolReader::~PoolReader() { close_ring(); }

void PoolReader::close_ring() noexcept {
  if (!ring_) return;
  // Closing alone would unpin some time later, and the next command might find no memlock left.
  io_uring_unregister_buffers(&*ring_);
  io_uring_queue_exit(&*ring_);
  ring_.reset();
  pin_.reset();
}

void PoolReader::fall_back(const std::string& reason) {
  close_ring();
  path_ = "plain reads (" + reason + ")";
}

int PoolReader::read_fixed(io_uring& ring, std::span<std::byte> into, std::size_t piece) {
  io_uring_prep_read_fixed(io_uring_get_sqe(&ring), input_.file.get(), into.data(),
                           static_cast<unsigned>(into.size()), at_file_position,
                           static_cast<int>(piece));
  io_uring_cqe* completion = nullptr;
  int error = 0;
  do {
    error = io_uring_submit_and_wait(&ring, 1);
    if (error >= 0) error = io_uring_wait_cqe(&ring, &completion);
  } while (error == -EINTR);
  // The read may be under way, so reading again in another way could skip bytes.
  if (error < 0) throw std::system_error(-error, std::generic_category(), "io_uring failed");
  const int result = completion->res;
  io_uring_cqe_seen(&ring, completion);
  return result;
}

std::size_t PoolReader::read(std::span<std::byte> into) {
  const auto offset = static_cast<std::size_t>(into.data() - pool_.base());
  if (ring_ && offset + into.size() > registered_size_) fall_back("the pool has grown");
  if (ring_) {
    const std::size_t left_in_piece = piece_size_ - offset % piece_size_;
    const int result =
        read_fixed(*ring_, into.first(std::min(into.size(), left_in_piece)), offset / piece_size_);
    if (result >= 0) return static_cast<std::size_t>(result);
    if (result != -EINVAL && result != -EOPNOTSUPP && result != -EFAULT) {
      throw std::system_error(-result, std::generic_category(), "cannot read " + input_.label);
    }
    fall_back("this file cannot be read into fixed buffers: " + meaning(result));
  }
  return static_cast<std::size_t>(
      or_throw(TEMP_FAILURE_RETRY(::read(input_.file.get(), into.data(), into.size())),
               "cannot read " + input_.label));
}

}  // namespace pinpool::cli
