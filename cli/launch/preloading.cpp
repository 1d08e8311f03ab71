#include "launch/preloading.hpp"

#include <dlfcn.h>
#include <elf.h>
#include <link.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <fstream>

#include "core/text.hpp"
#include "launch/programs.hpp"
#include "os/kernel_files.hpp"
#include "process/switches.hpp"

namespace pinpool::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* size_variable = "PINPOOL_MALLOC_MIN_SIZE";

void put_first(const char* variable, const std::string& entry) {
  const char* const old = std::getenv(variable);
  const std::string list = old == nullptr || *old == '\0' ? entry : entry + ':' + old;
  if (::setenv(variable, list.c_str(), 1) != 0) throw std::bad_alloc();
}

/// Takes every library of that name out of LD_PRELOAD. Two copies would each have a heap.
void stop_preloading(const fs::path& name) {
  const char* const old = std::getenv("LD_PRELOAD");
  if (old == nullptr) return;
  std::string kept;
  for (const std::string_view entry : os::split_text(old, ": ")) {
    if (fs::path(entry).filename() != name) kept.append(kept.empty() ? "" : ":").append(entry);
  }
  if (::setenv("LD_PRELOAD", kept.c_str(), 1) != 0) throw std::bad_alloc();
}

/// Whether a file is a program of this machine's kind that names no dynamic loader.
bool is_static(const fs::path& program) {
  std::ifstream file(program, std::ios::binary);
  const auto read = [&file](auto& record) {
    return !file.read(reinterpret_cast<char*>(&record), sizeof record).fail();
  };
  ElfW(Ehdr) header{};
  if (!read(header) || std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 ||
      header.e_phentsize != sizeof(ElfW(Phdr))) {
    return false;
  }
  file.seekg(static_cast<std::streamoff>(header.e_phoff));
  ElfW(Phdr) segment{};
  for (unsigned index = 0; index < header.e_phnum && read(segment); ++index) {
    if (segment.p_type == PT_INTERP) return false;
  }
  return true;
}

/// Why the loader will not preload a library into a program, or null.
const char* why_not_preloaded(const fs::path& program) {
  struct stat status{};
  if (::stat(program.c_str(), &status) != 0) return nullptr;
  if ((status.st_mode & S_ISUID) != 0 && status.st_uid != ::getuid()) return "it is set-user-ID";
  if ((status.st_mode & S_ISGID) != 0 && status.st_gid != ::getgid()) return "it is set-group-ID";
  if (::getuid() != 0 && ::getxattr(program.c_str(), "security.capability", nullptr, 0) > 0)
    return "it has file capabilities";
  return is_static(program) ? "it is linked statically" : nullptr;
}

/// The file that a word of a command line would run.
std::optional<fs::path> find_program(const std::string& word) {
  if (word.find('/') == std::string::npos) return find_on_path(word.c_str());
  return is_executable(word) ? std::optional<fs::path>(word) : std::nullopt;
}

/// Whether one of the programs gets an allocator that has its own operator new.
bool has_allocator_with_new(std::span<const std::string> words) {
  const auto names_one = [](const std::string& libraries) {
    return std::ranges::any_of(
        std::array{"libjemalloc", "libmimalloc", "libtcmalloc"},
        [&](const char* name) { return libraries.find(name) != std::string::npos; });
  };
  if (const char* preloaded = std::getenv("LD_PRELOAD");
      preloaded != nullptr && names_one(preloaded))
    return true;
  Dl_info loader{};
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  if (::dladdr(reinterpret_cast<void*>(::getauxval(AT_BASE)), &loader) == 0) return false;
  return std::ranges::any_of(words, [&](const std::string& word) {
    const auto program = find_program(word);
    return program && !is_static(*program) &&
           names_one(output_of({loader.dli_fname, "--list", absolute(*program)}, {}));
  });
}

}  // namespace

std::vector<std::string> preload(const fs::path& library) {
  std::vector<std::string> variables{"LD_PRELOAD"};
  // A space would end an entry of LD_PRELOAD, but not one of the search path.
  const bool has_space = library.native().find(' ') != std::string::npos;
  if (library.native().find_first_of(has_space ? ":;" : ":") != std::string::npos) {
    throw std::runtime_error(
        core::format("the loader cannot preload {}, since that has a colon or a semicolon",
                     core::quoted(library.native())));
  }
  put_first("LD_PRELOAD", has_space ? library.filename() : library);
  if (has_space)
    put_first(variables.emplace_back("LD_LIBRARY_PATH").c_str(), library.parent_path());
  // For a program whose own function replaces that of preload/asan_options.c.
  put_first("ASAN_OPTIONS", "verify_asan_link_order=0");
  return variables;
}

bool preload_fork_handlers() {
  const fs::path library = module_folder() / "libpinpool-fork.so";
  // A build with a sanitizer has none.
  if (std::error_code error; !exists(library, error)) return false;
  preload(library);
  return std::getenv("LD_PRELOAD") == library.native();
}

std::vector<std::string> preload_shared_malloc(std::span<const std::string> words) {
  if (const auto size = process::read_size(size_variable, 0); !size)
    throw std::runtime_error(std::string(size.error().message()));
  const fs::path library = module_folder() / "libpinpool-malloc.so";
  if (std::error_code error; !exists(library, error)) {
    throw std::runtime_error(
        core::format("{} is missing; install the command together with its libraries",
                     core::quoted(library.native())));
  }
  stop_preloading(library.filename());
  if (has_allocator_with_new(words)) preload(module_folder() / "libpinpool-new.so");
  std::vector<std::string> variables = preload(library);
  if (std::getenv(size_variable) != nullptr) variables.emplace_back(size_variable);
  return variables;
}

int run_with_shared_malloc(std::span<char* const> words) {
  constexpr int cannot_run = 126;
  constexpr int not_found = 127;
  const std::string name = words.front();
  const auto program = find_program(name);
  preload_shared_malloc({&name, 1});
  if (const char* reason = program ? why_not_preloaded(*program) : nullptr)
    tell(core::format("{} runs with its own malloc, since {}", core::quoted(name), reason));
  std::vector<std::string> texts(words.begin(), words.end());
  ::execvp(name.c_str(), pointers_to(texts).data());
  const int error = errno;
  tell(core::format("cannot run {}: {}", core::quoted(name),
                    std::generic_category().message(error)));
  return error == ENOENT ? not_found : cannot_run;
}

}  // namespace pinpool::cli
