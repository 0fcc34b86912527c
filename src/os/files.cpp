#include "os/files.h"

#include <fcntl.h>
#include <sys/file.h>

#include <atomic>

#include "os/descriptor.h"
#include "os/heap.h"
#include "os/mapping.h"

namespace rushlight::os {
namespace {

namespace fs = std::filesystem;

// Asking whether a file has changed adds about 2% to a call that reads this many weights.
constexpr int64_t kLeastMapped = 1 << 20;

Bytes read_stream(const Descriptor& file, const fs::path& path) {
  std::string content;
  std::array<char, 1 << 16> chunk;
  while (const ssize_t count = read(file.number, chunk.data(), chunk.size())) {
    if (count < 0 && errno != EINTR) fail_to("read", path);
    if (count > 0) content.append(chunk.data(), count);
  }
  return Bytes::holding(std::move(content));
}

Bytes open_range(int descriptor, const struct stat& facts, int64_t offset, int64_t size,
                 const fs::path& name) {
  const InputFile file = describe(name, facts);
  if (S_ISREG(facts.st_mode)) Inputs::note(file);
  if (size >= kLeastMapped) return Mapping::map(descriptor, file, offset, size);
  if (size == 0) return {};
  const Allocation copy(size);
  struct stat after {};
  errno = 0;
  const bool is_whole = read_at(descriptor, offset, {copy.data(), static_cast<size_t>(size)});
  if ((!is_whole && errno != 0) || fstat(descriptor, &after) != 0) fail_to("read", name);
  if (!is_whole || nanoseconds(after.st_mtim) != file.modified)
    fail(ErrorKind::kFailure, "{} changed while it was read; try again once it is whole", name.string());
  return copy.first(size);
}

/// Returns 0, or else the error's code.
int write_checked(const Descriptor& file, std::string_view content) {
  if (!write_all(file.number, content)) return errno;
  // A network file system may report a failed write only at a close.
  return close(fcntl(file.number, F_DUPFD_CLOEXEC, 0)) == 0 ? 0 : errno;
}

/// Where the links lead, even if no file is there yet.
fs::path target_of(const fs::path& path) {
  constexpr int kMostLinks = 40;
  fs::path target = path;
  std::error_code absent;
  for (int links = 0; is_symlink(target, absent); ++links) {
    if (links == kMostLinks) fail_to("write", path, ELOOP);
    target = target.parent_path() / read_symlink(target, absent);
  }
  return target;
}

}  // namespace

Bytes map_file(const fs::path& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat facts {};
  if (file.number < 0 || fstat(file.number, &facts) != 0) fail_to("open", path);
  if (S_ISDIR(facts.st_mode)) fail_to("open", path, EISDIR);
  if (S_ISFIFO(facts.st_mode)) return read_stream(file, path);
  return open_range(file.number, facts, 0, facts.st_size, path);
}

Bytes map_part(int descriptor, int64_t offset, int64_t size) {
  const std::string name = fmt::format("descriptor {}", descriptor);
  struct stat facts {};
  if (fstat(descriptor, &facts) != 0) fail_to("open", name);
  if (offset < 0 || size < 0 || offset > facts.st_size || size > facts.st_size - offset)
    fail(ErrorKind::kInput, "{} has {} bytes, so not {} from offset {}", name, facts.st_size, size, offset);
  return open_range(descriptor, facts, offset, size, name);
}

std::string read_text(const fs::path& path) {
  constexpr std::string_view kMark = "\uFEFF";
  const Bytes file = map_file(path);
  if (file.text().starts_with("\xFF\xFE") || file.text().starts_with("\xFE\xFF"))
    malformed("{} is in UTF-16; save it as UTF-8", path.filename().string());
  std::string text(file.text().substr(file.text().starts_with(kMark) ? kMark.size() : 0));
  throw_if_changed(file);
  return text;
}

void throw_if_changed(const Bytes& bytes) {
  if (const Mapping* mapping = Mapping::of(bytes)) mapping->throw_if_changed();
}

void release_pages(const Bytes& bytes) {
  if (const Mapping* mapping = Mapping::of(bytes)) mapping->release_pages(bytes.span);
}

// The lock is on the folder, since renaming replaces the file.
void while_locked(const fs::path& path, FunctionRef<void()> change) {
  std::error_code reported_by_the_change;
  const Descriptor folder(
      open(absolute(target_of(path), reported_by_the_change).parent_path().c_str(), O_RDONLY | O_CLOEXEC));
  while (flock(folder.number, LOCK_EX) != 0 && errno == EINTR) {
  }
  change();
}

void with_lock_file(const fs::path& path, FunctionRef<void()> change) {
  const fs::path target = weakly_canonical(absolute(path));
  const fs::path name = target.parent_path() / fmt::format(".{:.200}.lock", target.filename().string());
  while (true) {
    const Descriptor lock(open(name.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666));
    if (lock.number < 0) fail_to("write", path);
    struct stat facts {};
    if (flock(lock.number, LOCK_EX) != 0 || fstat(lock.number, &facts) != 0) fail_to("lock", path);
    // Its last holder removed it while we waited, so it is no longer the lock.
    if (facts.st_nlink == 0) continue;
    const std::unique_ptr<const char, int (*)(const char*)> remover(name.c_str(), unlink);
    return change();
  }
}

void write_file(const fs::path& path, std::string_view content) {
  write_bytes(path, {std::as_bytes(std::span(content))});
}

void write_bytes(const fs::path& path, const Bytes& content) {
  Inputs::refuse_replacing(path);
  update_file(path, content);
}

void update_file(const fs::path& path, const Bytes& content) {
  struct stat existing {};
  const bool exists = stat(path.c_str(), &existing) == 0;
  if (exists && !S_ISREG(existing.st_mode)) {
    // Renaming would replace a device or a pipe instead of writing to it.
    const Descriptor stream(open(path.c_str(), O_WRONLY | O_CLOEXEC));
    if (const int code = stream.number < 0 ? errno : write_checked(stream, content.text()))
      fail_to("write", path, code);
    return throw_if_changed(content);
  }
  const fs::path target = target_of(path);
  static std::atomic<int> serial = 0;
  const auto temporary = target.parent_path() / fmt::format(".rushlight-{}-{}.tmp", getpid(), serial++);
  const Descriptor file(open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (file.number < 0) fail_to("write", path);
  if (exists) fchmod(file.number, existing.st_mode & 0777);
  try {
    const int code = write_checked(file, content.text());
    throw_if_changed(content);
    if (code != 0) fail_to("write", path, code);
    // A full disk may show only at fsync, which is worth waiting for if an earlier file is at stake.
    if ((exists && fsync(file.number) != 0 && errno != EINVAL) ||
        rename(temporary.c_str(), target.c_str()) != 0)
      fail_to("write", path);
  } catch (...) {
    unlink(temporary.c_str());
    throw;
  }
}

}  // namespace rushlight::os
