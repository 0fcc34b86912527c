#include "os/mapping.h"

#include <thread>

#include "base/paths.h"
#include "format/identify.h"
#include "os/platform.h"

namespace rushlight::os {
namespace {

/// A second change within one tick of the files' clock could leave the file's times as they are.
void wait_for_tick_after(int64_t change) {
  while (file_clock() == change) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

}  // namespace

Mapping::Mapping(int descriptor, const InputFile& file, int64_t offset, size_t size)
    : file_(file),
      descriptor_(duplicate(descriptor)),
      pages_(descriptor, offset, size, file.path),
      modified_(file.modified),
      changed_(file.changed) {
  if (descriptor_.number < 0) fail_to("open", file.path, EMFILE);
}

Bytes Mapping::map(int descriptor, const InputFile& file, int64_t offset, size_t size) {
  wait_for_tick_after(file.changed);
  const std::shared_ptr<Mapping> mapping(new Mapping(descriptor, file, offset, size), Unmap());
  const Bytes bytes{mapping->pages_.bytes(), mapping};
  if (const size_t tables = std::min(format::table_bytes(bytes.text()), size); tables > 0) {
    mapping->is_spoiled_ = !mapping->pages_.copy_first(tables, descriptor, offset);
    mapping->throw_if_changed();
  }
  return bytes;
}

Mapping* Mapping::of(const Bytes& bytes) {
  return std::get_deleter<Unmap>(bytes.owner) != nullptr
             ? static_cast<Mapping*>(const_cast<void*>(bytes.owner.get()))
             : nullptr;
}

void Mapping::confirm_with(std::function<bool()> has_its_content) {
  if (!has_its_content_) has_its_content_ = std::move(has_its_content);
}

bool Mapping::is_intact() const {
  const std::optional<FileFacts> now = facts_of(descriptor_.number);
  if (pages_.has_holes() || !now || now->bytes != file_.bytes) return false;
  const int64_t modified = now->modified;
  const int64_t changed = now->changed;
  const bool is_modified = modified != modified_;
  if (!is_modified && changed == changed_) return true;

  // A write sets mtime and ctime, and `touch` sets atime too. After a write, a checksum proves nothing: more
  // writes may follow, or the old content may have been restored since we read it.
  if (is_modified && modified == changed && now->accessed < modified) return false;
  wait_for_tick_after(changed);
  if (has_its_content_ ? !has_its_content_() : is_modified) return false;
  modified_ = modified;
  changed_ = changed;
  return true;
}

void Mapping::throw_if_changed() const {
  if (!is_spoiled_ && is_intact()) return;
  is_spoiled_ = true;
  fail(ErrorKind::kFailure,
       "{} was overwritten or became unreadable while in use; load it again, and replace such a file by "
       "renaming a new one over it",
       to_utf8(file_.path));
}

}  // namespace rushlight::os
