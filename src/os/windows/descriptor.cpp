#include "os/descriptor.h"

#include <fcntl.h>
#include <io.h>

#include "os/windows/win32.h"

namespace rushlight::os {
namespace {

namespace fs = std::filesystem;

using Handle = std::unique_ptr<void, decltype(&CloseHandle)>;

/// The flag lets it open folders too.
HANDLE create(const fs::path& path, DWORD rights, DWORD sharing, DWORD disposition,
              DWORD flags = FILE_FLAG_BACKUP_SEMANTICS) {
  return CreateFileW(path.c_str(), rights, sharing, nullptr, disposition, flags, nullptr);
}

int adopt(HANDLE handle) {
  if (handle != INVALID_HANDLE_VALUE)
    return _open_osfhandle(reinterpret_cast<intptr_t>(handle), _O_NOINHERIT);
  take_error();
  return -1;
}

std::optional<FileFacts> describe(HANDLE handle) {
  using enum fs::file_type;
  // An invalid handle would stand for this process.
  if (handle == INVALID_HANDLE_VALUE) return std::nullopt;
  if (const DWORD type = GetFileType(handle); type != FILE_TYPE_DISK)
    return FileFacts{type == FILE_TYPE_PIPE ? fifo : unknown};
  BY_HANDLE_FILE_INFORMATION facts{};
  FILE_BASIC_INFO times{};
  if (!GetFileInformationByHandle(handle, &facts) ||
      !GetFileInformationByHandleEx(handle, FileBasicInfo, &times, sizeof times)) {
    take_error();
    return std::nullopt;
  }
  return FileFacts{(facts.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY) != 0 ? directory : regular,
                   facts.dwVolumeSerialNumber,
                   uint64_t{facts.nFileIndexHigh} << 32 | facts.nFileIndexLow,
                   int64_t{facts.nFileSizeHigh} << 32 | facts.nFileSizeLow,
                   nanoseconds(times.LastWriteTime.QuadPart),
                   nanoseconds(times.ChangeTime.QuadPart),
                   nanoseconds(times.LastAccessTime.QuadPart)};
}

DWORD at_once(size_t bytes) { return static_cast<DWORD>(std::min(bytes, kMostAtOnce)); }

bool succeeds(BOOL result) {
  if (!result) take_error();
  return result != 0;
}

/// Null if it cannot be made.
Handle wait_for_lock(const fs::path& lock) {
  // A file that is being deleted denies access for a moment, and a folder that is not ours for good.
  constexpr int kMostDenials = 20;
  for (int denials = 0;; Sleep(5)) {
    HANDLE handle =
        create(lock, GENERIC_WRITE, 0, OPEN_ALWAYS, FILE_FLAG_DELETE_ON_CLOSE | FILE_ATTRIBUTE_HIDDEN);
    if (handle != INVALID_HANDLE_VALUE) return {handle, CloseHandle};
    const DWORD code = GetLastError();
    denials = code == ERROR_SHARING_VIOLATION ? 0 : code == ERROR_ACCESS_DENIED ? denials + 1 : kMostDenials;
    if (denials == kMostDenials) return {nullptr, CloseHandle};
  }
}

}  // namespace

// Nobody else may write while it is open, since Windows updates a file's times only when the writer closes
// it.
Descriptor::Descriptor(const fs::path& path, Access access)
    : number(adopt(create(path, access == Access::kRead ? GENERIC_READ : GENERIC_WRITE,
                          FILE_SHARE_READ | FILE_SHARE_DELETE,
                          access == Access::kCreate ? CREATE_NEW : OPEN_EXISTING))) {}

Descriptor::~Descriptor() {
  if (number >= 0) _close(number);
}

std::optional<FileFacts> facts_of(int descriptor) { return describe(handle_of(descriptor)); }

std::optional<FileFacts> facts_of(const fs::path& path) {
  const Descriptor file(adopt(create(path, FILE_READ_ATTRIBUTES,
                                     FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, OPEN_EXISTING)));
  return file.number < 0 ? std::nullopt : facts_of(file.number);
}

int duplicate(int descriptor) {
  HANDLE self = GetCurrentProcess();
  HANDLE copy = nullptr;
  return adopt(DuplicateHandle(self, handle_of(descriptor), self, &copy, 0, FALSE, DUPLICATE_SAME_ACCESS)
                   ? copy
                   : INVALID_HANDLE_VALUE);
}

int64_t read_some(int descriptor, std::span<char> bytes) {
  DWORD count = 0;
  return succeeds(ReadFile(handle_of(descriptor), bytes.data(), at_once(bytes.size()), &count, nullptr) ||
                  GetLastError() == ERROR_BROKEN_PIPE)
             ? int64_t{count}
             : -1;
}

bool read_at(int descriptor, int64_t offset, std::span<std::byte> bytes) {
  // Reading moves the position, which may be an app's.
  HANDLE handle = handle_of(descriptor);
  LARGE_INTEGER position{};
  SetFilePointerEx(handle, {}, &position, FILE_CURRENT);
  for (DWORD count = 0; !bytes.empty(); offset += count, bytes = bytes.subspan(count)) {
    OVERLAPPED place{};
    place.Offset = static_cast<DWORD>(offset);
    place.OffsetHigh = static_cast<DWORD>(offset >> 32);
    if (!succeeds(ReadFile(handle, bytes.data(), at_once(bytes.size()), &count, &place)) || count == 0) break;
  }
  SetFilePointerEx(handle, position, nullptr, FILE_BEGIN);
  return bytes.empty();
}

bool write_all(int descriptor, std::string_view content) {
  for (DWORD count = 0; !content.empty(); content.remove_prefix(count)) {
    if (!succeeds(WriteFile(handle_of(descriptor), content.data(), at_once(content.size()), &count, nullptr)))
      return false;
  }
  return true;
}

bool flush(int descriptor, bool to_disk) {
  return !to_disk || succeeds(FlushFileBuffers(handle_of(descriptor)));
}

void hold_lock_file(const fs::path& lock, const fs::path& target, FunctionRef<void()> change) {
  const Handle held = wait_for_lock(lock);
  if (held == nullptr) fail_to("write", target, take_error());
  change();
}

// Where no lock can be made, the change fails too, and says why.
void hold_folder(const fs::path& folder, FunctionRef<void()> change) {
  const Handle held = wait_for_lock(folder / ".rushlight.lock");
  change();
}

}  // namespace rushlight::os
