#include "import/zip.h"

#include <minizip/unzip.h>
#include <minizip/zip.h>

#include "base/throw.h"

namespace rushlight::import {
namespace {

// Deflate shrinks nothing by more than this, so a small file cannot claim much memory.
constexpr uint64_t kBestCompression = 1032;
constexpr size_t kLargestPiece = 1 << 30;

/// Shows memory to minizip as a file.
struct MemoryFile {
  std::string_view given;
  std::string written;
  uint64_t position = 0;

  static MemoryFile& of(voidpf self) { return *static_cast<MemoryFile*>(self); }

  zlib_filefunc64_def functions() {
    return {.zopen64_file = [](voidpf self, const void*, int) { return self; },
            .zread_file = [](voidpf self, voidpf, void* to,
                             uLong count) { return of(self).read(static_cast<char*>(to), count); },
            .zwrite_file = [](voidpf self, voidpf, const void* from,
                              uLong count) { return of(self).write(static_cast<const char*>(from), count); },
            .ztell64_file = [](voidpf self, voidpf) -> ZPOS64_T { return of(self).position; },
            .zseek64_file = [](voidpf self, voidpf, ZPOS64_T offset,
                               int origin) { return of(self).seek(offset, origin); },
            .zclose_file = [](voidpf, voidpf) { return 0; },
            .zerror_file = [](voidpf, voidpf) { return 0; },
            .opaque = this};
  }

  uLong read(char* to, uLong count) {
    count = position < given.size() ? given.copy(to, count, position) : 0;
    position += count;
    return count;
  }

  uLong write(const char* from, uLong count) {
    written.replace(position, count, from, count);
    position += count;
    return count;
  }

  long seek(uint64_t offset, int origin) {
    const uint64_t end = std::max(given.size(), written.size());
    position = offset + (origin == ZLIB_FILEFUNC_SEEK_CUR   ? position
                         : origin == ZLIB_FILEFUNC_SEEK_END ? end
                                                            : 0);
    return position <= end ? 0 : -1;
  }
};

void expect(bool condition) {
  if (!condition) malformed("its zip archive is damaged or truncated");
}

ZipEntry read_entry(unzFile zip, const Bytes& archive) {
  unz_file_info64 info{};
  expect(unzGetCurrentFileInfo64(zip, &info, nullptr, 0, nullptr, 0, nullptr, 0) == UNZ_OK);
  std::string name(info.size_filename, '\0');
  expect(unzGetCurrentFileInfo64(zip, &info, name.data(), name.size(), nullptr, 0, nullptr, 0) == UNZ_OK);
  expect(unzOpenCurrentFile(zip) == UNZ_OK);
  const uint64_t start = unzGetCurrentFileZStreamPos64(zip);
  expect(start <= archive.size() && info.compressed_size <= archive.size() - start);
  if (info.compression_method == 0) return {name, archive.slice(start, info.compressed_size)};

  expect(info.uncompressed_size / kBestCompression <= info.compressed_size);
  std::string content(info.uncompressed_size, '\0');
  for (size_t done = 0; done < content.size(); done += kLargestPiece) {
    const size_t count = std::min(kLargestPiece, content.size() - done);
    expect(unzReadCurrentFile(zip, &content[done], count) == count);
  }
  expect(unzCloseCurrentFile(zip) == UNZ_OK);
  return {name, Bytes::holding(std::move(content))};
}

}  // namespace

std::vector<ZipEntry> read_zip(const Bytes& archive) {
  MemoryFile file{.given = archive.text()};
  zlib_filefunc64_def functions = file.functions();
  const std::unique_ptr<void, int (*)(unzFile)> zip(unzOpen2_64("", &functions), unzClose);
  expect(zip != nullptr);
  std::vector<ZipEntry> entries;
  int status = unzGoToFirstFile(zip.get());
  for (; status == UNZ_OK; status = unzGoToNextFile(zip.get()))
    entries.push_back(read_entry(zip.get(), archive));
  expect(status == UNZ_END_OF_LIST_OF_FILE);
  return entries;
}

std::string write_zip(const std::vector<ZipEntry>& entries) {
  MemoryFile file;
  zlib_filefunc64_def functions = file.functions();
  zipFile zip = zipOpen2_64("", APPEND_STATUS_CREATE, nullptr, &functions);
  const zip_fileinfo earliest{.tmz_date = {.tm_mday = 1, .tm_year = 1980}};
  bool ok = true;
  for (const auto& [name, content] : entries) {
    ok = ok && zipOpenNewFileInZip64(zip, name.c_str(), &earliest, nullptr, 0, nullptr, 0, nullptr, 0, 0,
                                     static_cast<int>(content.size() > kLargestPiece)) == ZIP_OK;
    for (size_t done = 0; ok && done < content.size(); done += kLargestPiece) {
      ok = zipWriteInFileInZip(zip, content.data() + done, std::min(kLargestPiece, content.size() - done)) ==
           ZIP_OK;
    }
  }
  if (zipClose(zip, nullptr) != ZIP_OK || !ok) fail(ErrorKind::kFailure, "cannot build a zip archive");
  return std::move(file.written);
}

}  // namespace rushlight::import
