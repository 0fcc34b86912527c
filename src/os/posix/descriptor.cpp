#include "os/descriptor.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

namespace rushlight::os {
namespace {

namespace fs = std::filesystem;

int64_t nanoseconds(const timespec& time) {
  return static_cast<int64_t>(static_cast<uint64_t>(time.tv_sec) * 1'000'000'000 + time.tv_nsec);
}

FileFacts describe(const struct stat& facts) {
  using enum fs::file_type;
#ifdef __APPLE__
  const timespec times[] = {facts.st_mtimespec, facts.st_ctimespec, facts.st_atimespec};
#else
  const timespec times[] = {facts.st_mtim, facts.st_ctim, facts.st_atim};
#endif
  return {S_ISREG(facts.st_mode)    ? regular
          : S_ISDIR(facts.st_mode)  ? directory
          : S_ISFIFO(facts.st_mode) ? fifo
                                    : unknown,
          static_cast<uint64_t>(facts.st_dev),
          facts.st_ino,
          facts.st_size,
          nanoseconds(times[0]),
          nanoseconds(times[1]),
          nanoseconds(times[2])};
}

int flags_for(Access access) {
  return access == Access::kRead    ? O_RDONLY
         : access == Access::kWrite ? O_WRONLY
                                    : O_WRONLY | O_CREAT | O_EXCL;
}

}  // namespace

Descriptor::Descriptor(const fs::path& path, Access access)
    : number(open(path.c_str(), flags_for(access) | O_CLOEXEC, 0666)) {}

Descriptor::~Descriptor() {
  if (number >= 0) close(number);
}

std::optional<FileFacts> facts_of(int descriptor) {
  struct stat facts {};
  return fstat(descriptor, &facts) == 0 ? std::optional(describe(facts)) : std::nullopt;
}

std::optional<FileFacts> facts_of(const fs::path& path) {
  struct stat facts {};
  return stat(path.c_str(), &facts) == 0 ? std::optional(describe(facts)) : std::nullopt;
}

int duplicate(int descriptor) { return fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1); }

int64_t read_some(int descriptor, std::span<char> bytes) {
  while (true) {
    const ssize_t count = read(descriptor, bytes.data(), bytes.size());
    if (count >= 0 || errno != EINTR) return count;
  }
}

bool read_at(int descriptor, int64_t offset, std::span<std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = pread(descriptor, bytes.data(), std::min(bytes.size(), kMostAtOnce), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return false;
    offset += count;
    bytes = bytes.subspan(count);
  }
  return true;
}

bool write_all(int descriptor, std::string_view content) {
  while (!content.empty()) {
    const ssize_t count = write(descriptor, content.data(), std::min(content.size(), kMostAtOnce));
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) content.remove_prefix(count);
  }
  return true;
}

bool flush(int descriptor, bool to_disk) {
  // A network file system may report a failed write only at a close.
  return close(duplicate(descriptor)) == 0 && (!to_disk || fsync(descriptor) == 0 || errno == EINVAL);
}

void hold_lock_file(const fs::path& lock, const fs::path& target, FunctionRef<void()> change) {
  while (true) {
    const Descriptor file(open(lock.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666));
    if (file.number < 0) fail_to("write", target);
    struct stat facts {};
    if (flock(file.number, LOCK_EX) != 0 || fstat(file.number, &facts) != 0) fail_to("lock", target);
    // Its last holder removed it while we waited, so it is no longer the lock.
    if (facts.st_nlink == 0) continue;
    const std::unique_ptr<const char, int (*)(const char*)> remover(lock.c_str(), unlink);
    return change();
  }
}

void hold_folder(const fs::path& folder, FunctionRef<void()> change) {
  const Descriptor file(folder, Access::kRead);
  while (flock(file.number, LOCK_EX) != 0 && errno == EINTR) {
  }
  change();
}

}  // namespace rushlight::os
