#include "io/archives/zip.h"

#include <minizip/zip.h>
#include <zlib.h>

#include <cstring>
#include <utility>

#include "base/throw.h"

namespace rushlight::io {
namespace {

// Deflate shrinks nothing by more than this, so a small file cannot claim much memory.
constexpr uint64_t kBestCompression = 1032;
constexpr size_t kLargestPiece = 1 << 30;

/// Shows memory to minizip as a file.
struct MemoryFile {
  std::string written;
  uint64_t position = 0;

  static MemoryFile& of(voidpf self) { return *static_cast<MemoryFile*>(self); }

  zlib_filefunc64_def functions() {
    return {.zopen64_file = [](voidpf self, const void*, int) { return self; },
            .zread_file = [](voidpf, voidpf, void*, uLong) { return uLong{0}; },
            .zwrite_file = [](voidpf self, voidpf, const void* from,
                              uLong count) { return of(self).write(static_cast<const char*>(from), count); },
            .ztell64_file = [](voidpf self, voidpf) -> ZPOS64_T { return of(self).position; },
            .zseek64_file = [](voidpf self, voidpf, ZPOS64_T offset,
                               int origin) { return of(self).seek(offset, origin); },
            .zclose_file = [](voidpf, voidpf) { return 0; },
            .zerror_file = [](voidpf, voidpf) { return 0; },
            .opaque = this};
  }

  uLong write(const char* from, uLong count) {
    written.replace(position, count, from, count);
    position += count;
    return count;
  }

  long seek(uint64_t offset, int origin) {
    position = offset + (origin == ZLIB_FILEFUNC_SEEK_CUR   ? position
                         : origin == ZLIB_FILEFUNC_SEEK_END ? written.size()
                                                            : 0);
    return position <= written.size() ? 0 : -1;
  }
};

// We read archives ourselves, since Debian's minizip cannot find an entry that lies beyond 4 GB.

void expect(bool condition) {
  if (!condition) malformed("its zip archive is damaged or truncated");
}

std::string_view part_of(std::string_view bytes, uint64_t start, uint64_t size) {
  expect(start <= bytes.size() && size <= bytes.size() - start);
  return bytes.substr(start, size);
}

uint64_t number_at(std::string_view bytes, uint64_t start, uint64_t size) {
  uint64_t number = 0;
  std::memcpy(&number, part_of(bytes, start, size).data(), size);
  return number;
}

uint64_t crc_of(std::string_view content) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(content.data()), content.size());
}

std::string inflated(std::string_view packed, uint64_t size, uint64_t checksum) {
  expect(size / kBestCompression <= packed.size());
  std::string content(size, '\0');
  z_stream stream{.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(packed.data())),
                  .next_out = reinterpret_cast<Bytef*>(content.data())};
  int status = inflateInit2(&stream, -MAX_WBITS);
  while (status == Z_OK) {
    stream.avail_in = std::min(kLargestPiece, packed.size() - stream.total_in);
    stream.avail_out = std::min(kLargestPiece, size - stream.total_out);
    status = inflate(&stream, Z_NO_FLUSH);
  }
  inflateEnd(&stream);
  expect(status == Z_STREAM_END && stream.total_out == size && crc_of(content) == checksum);
  return content;
}

struct Record {
  std::string_view name;
  Bytes packed;
  bool is_deflated;
  uint64_t size;
  uint64_t checksum;
};

/// Takes one off the front of the directory.
Record read_record(std::string_view& directory, const Bytes& archive, uint64_t& unclaimed) {
  constexpr uint64_t kRecordBytes = 46;
  constexpr uint64_t kLocalBytes = 30;
  const std::string_view record = directory;
  expect(record.starts_with("PK\1\2") && (number_at(record, 8, 2) & 1) == 0);
  const std::string_view name = part_of(record, kRecordBytes, number_at(record, 28, 2));
  std::string_view extras = part_of(record, kRecordBytes + name.size(), number_at(record, 30, 2));
  directory.remove_prefix(
      part_of(record, 0, kRecordBytes + name.size() + extras.size() + number_at(record, 32, 2)).size());

  // Those that do not fit 32 bits follow in the extra field number 1.
  while (extras.size() >= 4 && number_at(extras, 0, 2) != 1)
    extras.remove_prefix(part_of(extras, 0, 4 + number_at(extras, 2, 2)).size());
  uint64_t next = 4;
  const auto wide = [&](uint64_t place) {
    return number_at(record, place, 4) != UINT32_MAX ? number_at(record, place, 4)
                                                     : number_at(extras, std::exchange(next, next + 8), 8);
  };
  const uint64_t size = wide(24);
  const uint64_t packed_size = wide(20);
  const uint64_t offset = wide(42);
  const std::string_view local = part_of(archive.text(), offset, kLocalBytes);
  expect(local.starts_with("PK\3\4"));
  const uint64_t start = offset + kLocalBytes + number_at(local, 26, 2) + number_at(local, 28, 2);
  const std::string_view packed = part_of(archive.text(), start, packed_size);
  // Entries that share their bytes could each inflate them again.
  expect(packed_size <= unclaimed);
  unclaimed -= packed_size;
  const uint64_t method = number_at(record, 10, 2);
  expect(method == Z_DEFLATED || (method == 0 && size == packed_size));
  return {name, archive.slice(start, packed.size()), method == Z_DEFLATED, size, number_at(record, 16, 4)};
}

std::string_view directory_of(std::string_view archive) {
  constexpr uint64_t kLocatorBytes = 20;
  const size_t tail = archive.size() - std::min<size_t>(archive.size(), UINT16_MAX + 22);
  const size_t found = archive.substr(tail).rfind("PK\5\6");
  expect(found != std::string_view::npos);
  const size_t end = tail + found;
  if (end < kLocatorBytes || !archive.substr(end - kLocatorBytes).starts_with("PK\6\7"))
    return part_of(archive, number_at(archive, end + 16, 4), number_at(archive, end + 12, 4));
  const std::string_view wide_end = part_of(archive, number_at(archive, end - kLocatorBytes + 8, 8), 56);
  return part_of(archive, number_at(wide_end, 48, 8), number_at(wide_end, 40, 8));
}

std::vector<Record> records_of(const Bytes& archive) {
  std::vector<Record> records;
  uint64_t unclaimed = archive.size();
  for (std::string_view directory = directory_of(archive.text()); !directory.empty();)
    records.push_back(read_record(directory, archive, unclaimed));
  return records;
}

}  // namespace

std::vector<ZipEntry> read_zip(const Bytes& archive) {
  std::vector<ZipEntry> entries;
  for (const auto& [name, packed, is_deflated, size, checksum] : records_of(archive))
    entries.push_back(
        {std::string(name), is_deflated ? Bytes::holding(inflated(packed.text(), size, checksum)) : packed});
  return entries;
}

void verify_zip(const Bytes& archive, FunctionRef<void(const Bytes&)> done) {
  for (const Record& record : records_of(archive)) {
    // PyTorch can be told to compute no checksums, and then writes 0.
    if (record.is_deflated || record.checksum == 0) continue;
    if (record.checksum != crc_of(record.packed.text()))
      malformed("its part {} is damaged, since it does not match its checksum; copy it again", record.name);
    done(record.packed);
  }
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

}  // namespace rushlight::io
