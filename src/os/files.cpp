#include "os/files.h"

#include <array>
#include <random>

#include "base/paths.h"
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
  while (const int64_t count = read_some(file.number, chunk)) {
    if (count < 0) fail_to("read", path);
    content.append(chunk.data(), count);
  }
  return Bytes::holding(std::move(content));
}

Bytes open_range(int descriptor, const InputFile& file, int64_t offset, int64_t size) {
  if (file.type == fs::file_type::regular) Inputs::note(file);
  if (size >= kLeastMapped) return Mapping::map(descriptor, file, offset, size);
  if (size == 0) return {};
  const Allocation copy(size);
  errno = 0;
  const bool is_whole = read_at(descriptor, offset, {copy.data(), static_cast<size_t>(size)});
  const std::optional<FileFacts> after = is_whole || errno == 0 ? facts_of(descriptor) : std::nullopt;
  if (!after) fail_to("read", file.path);
  if (!is_whole || after->modified != file.modified)
    fail(ErrorKind::kFailure, "{} changed while it was read; try again once it is whole", to_utf8(file.path));
  return copy.first(size);
}

/// Returns 0, or else the error's code.
int write_checked(const Descriptor& file, std::string_view content, bool to_disk) {
  return write_all(file.number, content) && flush(file.number, to_disk) ? 0 : errno;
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
  const Descriptor file(path, Access::kRead);
  const std::optional<FileFacts> facts = file.number < 0 ? std::nullopt : facts_of(file.number);
  if (!facts) fail_to("open", path);
  if (facts->type == fs::file_type::directory) fail_to("open", path, EISDIR);
  if (facts->type == fs::file_type::fifo) return read_stream(file, path);
  return open_range(file.number, {*facts, path}, 0, facts->bytes);
}

Bytes map_part(int descriptor, int64_t offset, int64_t size) {
  const std::string name = fmt::format("descriptor {}", descriptor);
  const std::optional<FileFacts> facts = facts_of(descriptor);
  if (!facts) fail_to("open", name);
  if (offset < 0 || size < 0 || offset > facts->bytes || size > facts->bytes - offset)
    fail(ErrorKind::kInput, "{} has {} bytes, so not {} from offset {}", name, facts->bytes, size, offset);
  return open_range(descriptor, {*facts, name}, offset, size);
}

std::string read_text(const fs::path& path) {
  constexpr std::string_view kMark = "\uFEFF";
  const Bytes file = map_file(path);
  if (file.text().starts_with("\xFF\xFE") || file.text().starts_with("\xFE\xFF"))
    malformed("{} is in UTF-16; save it as UTF-8", to_utf8(path.filename()));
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
  hold_folder(absolute(target_of(path), reported_by_the_change).parent_path(), change);
}

void with_lock_file(const fs::path& path, FunctionRef<void()> change) {
  const fs::path target = weakly_canonical(absolute(path));
  hold_lock_file(target.parent_path() / to_path(fmt::format(".{:.200}.lock", to_utf8(target.filename()))),
                 path, change);
}

void write_file(const fs::path& path, std::string_view content) {
  write_bytes(path, {std::as_bytes(std::span(content))});
}

void write_bytes(const fs::path& path, const Bytes& content) {
  Inputs::refuse_replacing(path);
  update_file(path, content);
}

void update_file(const fs::path& path, const Bytes& content) {
  const std::optional<FileFacts> existing = facts_of(path);
  if (existing && existing->type != fs::file_type::regular) {
    // Renaming would replace a device or a pipe instead of writing to it.
    const Descriptor stream(path, Access::kWrite);
    if (const int code = stream.number < 0 ? errno : write_checked(stream, content.text(), false))
      fail_to("write", path, code);
    return throw_if_changed(content);
  }
  const fs::path target = target_of(path);
  std::random_device random;
  const auto temporary =
      target.parent_path() / fmt::format(".rushlight-{:08x}{:08x}.tmp", random(), random());
  std::error_code failure;
  try {
    {
      const Descriptor file(temporary, Access::kCreate);
      if (file.number < 0) fail_to("write", path);
      if (existing) permissions(temporary, status(path, failure).permissions() & fs::perms::all, failure);
      // A full disk may show only when it is flushed, which is worth waiting for if an earlier file is at
      // stake.
      const int code = write_checked(file, content.text(), existing.has_value());
      throw_if_changed(content);
      if (code != 0) fail_to("write", path, code);
    }
    rename(temporary, target, failure);
    if (failure) fail(ErrorKind::kFailure, "cannot write {}: {}", to_utf8(path), failure.message());
  } catch (...) {
    remove(temporary, failure);
    throw;
  }
}

}  // namespace rushlight::os
