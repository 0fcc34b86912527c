#include "host/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>

#include "base/throw.h"

namespace rushlight::host {
namespace {

[[noreturn]] void fail_to(std::string_view verb, const std::filesystem::path& path, int code = errno) {
  fail(ErrorKind::kFailure, "cannot {} {}: {}", verb, path.string(), std::generic_category().message(code));
}

struct Descriptor {
  const int number;

  explicit Descriptor(int number) : number(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number >= 0) close(number);
  }
};

Bytes read_stream(const Descriptor& file, const std::filesystem::path& path) {
  std::string content;
  std::array<char, 1 << 16> chunk;
  while (const ssize_t count = read(file.number, chunk.data(), chunk.size())) {
    if (count < 0 && errno != EINTR) fail_to("read", path);
    if (count > 0) content.append(chunk.data(), count);
  }
  return Bytes::holding(std::move(content));
}

struct Unmap {
  size_t size;
  void operator()(void* start) const { munmap(start, size); }
};

Bytes map_range(int descriptor, int64_t offset, size_t size, const std::filesystem::path& name) {
  if (size == 0) return {};
  const int64_t lead = offset % sysconf(_SC_PAGESIZE);
  void* data = mmap(nullptr, lead + size, PROT_READ, MAP_PRIVATE, descriptor, offset - lead);
  if (data == MAP_FAILED) fail_to("map", name);
  return {{static_cast<const std::byte*>(data) + lead, size},
          std::shared_ptr<void>(data, Unmap{lead + size})};
}

bool write_all(const Descriptor& file, std::string_view content) {
  while (!content.empty()) {
    const ssize_t count = write(file.number, content.data(), content.size());
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) content.remove_prefix(count);
  }
  return true;
}

}  // namespace

void release_pages(const Bytes& bytes) {
  if (std::get_deleter<Unmap>(bytes.owner) == nullptr) return;
  const size_t lead = reinterpret_cast<uintptr_t>(bytes.data()) % sysconf(_SC_PAGESIZE);
  madvise(const_cast<std::byte*>(bytes.data()) - lead, lead + bytes.size(), MADV_DONTNEED);
}

Bytes map_file(const std::filesystem::path& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat facts {};
  if (file.number < 0 || fstat(file.number, &facts) != 0) fail_to("open", path);
  if (S_ISDIR(facts.st_mode)) fail_to("open", path, EISDIR);
  if (S_ISFIFO(facts.st_mode)) return read_stream(file, path);
  return map_range(file.number, 0, facts.st_size, path);
}

Bytes map_part(int descriptor, int64_t offset, int64_t size) {
  const std::string name = fmt::format("descriptor {}", descriptor);
  struct stat facts {};
  if (fstat(descriptor, &facts) != 0) fail_to("open", name);
  if (offset < 0 || size < 0 || offset > facts.st_size || size > facts.st_size - offset)
    fail(ErrorKind::kInput, "{} has {} bytes, so not {} from offset {}", name, facts.st_size, size, offset);
  return map_range(descriptor, offset, size, name);
}

void refuse_overwriting(const std::vector<std::filesystem::path>& written,
                        const std::vector<std::filesystem::path>& read) {
  std::error_code absent;
  for (const std::filesystem::path& path : written) {
    if (!path.empty() && std::ranges::count(written, path) > 1)
      fail(ErrorKind::kInput, "{} is named for two outputs", path.string());
    if (std::ranges::any_of(read, [&](const auto& input) { return equivalent(path, input, absent); }))
      fail(ErrorKind::kInput, "{} is also an input; name another output file", path.string());
  }
}

// The file is replaced by renaming, so only its folder lasts.
void while_locked(const std::filesystem::path& path, FunctionRef<void()> change) {
  std::error_code reported_by_the_change;
  const auto parent =
      weakly_canonical(absolute(path, reported_by_the_change), reported_by_the_change).parent_path();
  const Descriptor folder(open(parent.c_str(), O_RDONLY | O_CLOEXEC));
  while (flock(folder.number, LOCK_EX) != 0 && errno == EINTR) {
  }
  change();
}

void write_file(const std::filesystem::path& path, std::string_view content) {
  struct stat existing {};
  const bool exists = stat(path.c_str(), &existing) == 0;
  if (exists && !S_ISREG(existing.st_mode)) {
    // Renaming would replace a device or a pipe instead of writing to it.
    const Descriptor stream(open(path.c_str(), O_WRONLY | O_CLOEXEC));
    if (stream.number < 0 || !write_all(stream, content)) fail_to("write", path);
    return;
  }
  std::error_code unresolved;
  const std::filesystem::path resolved = std::filesystem::canonical(path, unresolved);
  const std::filesystem::path& target = unresolved ? path : resolved;
  static std::atomic<int> serial = 0;
  const auto temporary = target.parent_path() / fmt::format(".rushlight-{}-{}.tmp", getpid(), serial++);
  const Descriptor file(open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (file.number < 0) fail_to("write", path);
  if (exists) fchmod(file.number, existing.st_mode & 0777);
  // A disk may own up to being full only when flushed. That is worth waiting for if there is a file to lose.
  if (!write_all(file, content) || (exists && fsync(file.number) != 0 && errno != EINVAL) ||
      rename(temporary.c_str(), target.c_str()) != 0) {
    const int code = errno;
    unlink(temporary.c_str());
    fail_to("write", path, code);
  }
}

}  // namespace rushlight::host
