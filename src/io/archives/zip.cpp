// PKWARE's APPNOTE.TXT gives the records. Debian's minizip cannot find an entry that lies beyond 4 GB.

#include "io/archives/zip.h"

#include <zlib.h>

#include <cstring>
#include <utility>

#include "base/throw.h"

namespace rushlight::io {
namespace {

// Deflate shrinks nothing by more than this, so a small file cannot claim much memory.
constexpr uint64_t kBestCompression = 1032;
constexpr size_t kLargestPiece = 1 << 30;
constexpr uint64_t kPlainVersion = 20;
constexpr uint64_t kZip64Version = 45;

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
  // zlib's own totals have 32 bits on Windows.
  const auto rest_of = [](std::string_view all, const Bytef* next) {
    return std::min<uint64_t>(kLargestPiece, all.size() - (reinterpret_cast<const char*>(next) - all.data()));
  };
  while (status == Z_OK) {
    stream.avail_in = rest_of(packed, stream.next_in);
    stream.avail_out = rest_of(content, stream.next_out);
    status = inflate(&stream, Z_NO_FLUSH);
  }
  inflateEnd(&stream);
  expect(status == Z_STREAM_END && rest_of(content, stream.next_out) == 0 && crc_of(content) == checksum);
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

/// Little-endian numbers, from pairs of a value and its bytes. One that does not fit becomes all ones.
std::string fields(std::initializer_list<std::pair<uint64_t, int>> numbers) {
  std::string bytes;
  for (const auto& [number, size] : numbers) {
    const uint64_t stored = std::min(number, UINT64_MAX >> (64 - 8 * size));
    bytes.append(reinterpret_cast<const char*>(&stored), size);
  }
  return bytes;
}

/// What an entry's local header and its record in the directory share.
std::string describe(const ZipEntry& entry, uint64_t checksum, std::string_view zip64) {
  constexpr uint64_t kFirstDayOf1980 = 0x210000;
  const uint64_t version = zip64.empty() ? kPlainVersion : kZip64Version;
  const uint64_t size = zip64.empty() ? entry.content.size() : UINT32_MAX;
  return fields({{version, 2},
                 {0, 2},
                 {0, 2},
                 {kFirstDayOf1980, 4},
                 {checksum, 4},
                 {size, 4},
                 {size, 4},
                 {entry.name.size(), 2},
                 {zip64.size(), 2}});
}

std::string end_records(uint64_t count, uint64_t start, uint64_t size) {
  std::string end = "PK\5\6" + fields({{0, 4}, {count, 2}, {count, 2}, {size, 4}, {start, 4}, {0, 2}});
  if (count < UINT16_MAX && start + size < UINT32_MAX) return end;
  return "PK\6\6" + fields({{44, 8}, {kZip64Version, 2}, {kZip64Version, 2}, {0, 8}}) +
         fields({{count, 8}, {count, 8}, {size, 8}, {start, 8}}) + "PK\6\7" +
         fields({{0, 4}, {start + size, 8}, {1, 4}}) + end;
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
  std::string archive;
  std::string directory;
  for (const ZipEntry& entry : entries) {
    if (entry.name.size() > UINT16_MAX) fail(ErrorKind::kFailure, "a name is too long for a zip archive");
    const uint64_t offset = archive.size();
    const uint64_t size = entry.content.size();
    const uint64_t checksum = crc_of(entry.content.text());
    // Zip64's extra field has both sizes, and in the directory the offset too.
    const bool is_zip64 = std::max(size, offset) >= UINT32_MAX;
    const std::string local = is_zip64 ? fields({{1, 2}, {16, 2}, {size, 8}, {size, 8}}) : "";
    const std::string listed = is_zip64 ? fields({{1, 2}, {24, 2}, {size, 8}, {size, 8}, {offset, 8}}) : "";
    archive.append("PK\3\4" + describe(entry, checksum, local) + entry.name + local)
        .append(entry.content.text());
    // It has no maker, comment, disk or attributes.
    directory += "PK\1\2" + fields({{0, 2}}) + describe(entry, checksum, listed) +
                 fields({{0, 2}, {0, 8}, {is_zip64 ? UINT32_MAX : offset, 4}}) + entry.name + listed;
  }
  const std::string end = end_records(entries.size(), archive.size(), directory.size());
  archive.append(directory).append(end);
  return archive;
}

}  // namespace rushlight::io
