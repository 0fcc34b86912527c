#include "format/data_file.h"

#include <cstring>

#include "format/plan.h"
#include "format/pte_generated.h"

namespace rushlight::format {
namespace {

bool fits(uint64_t start, uint64_t bytes, uint64_t room) { return start <= room && bytes <= room - start; }

}  // namespace

Status DataFile::open(std::span<const std::byte> file) {
  DataHeader header;
  RL_REQUIRE(file.size() >= DataHeader::kPosition + sizeof header &&
                 flatbuffers::BufferHasIdentifier(file.data(), DataHeader::kIdentifier),
             kFormat, "it is no .ptd file");
  std::memcpy(&header, &file[DataHeader::kPosition], sizeof header);
  if (header.segments_bytes == 0) header.segments_start = 0;
  RL_REQUIRE(
      header.magic == DataHeader::kMagic &&
          fits(header.table_start, header.table_bytes, std::min<uint64_t>(file.size(), INT32_MAX - 1)) &&
          fits(header.segments_start, header.segments_bytes, file.size()),
      kFormat, "it is damaged or truncated; copy it again");
  flatbuffers::Verifier verifier(reinterpret_cast<const uint8_t*>(file.data()),
                                 header.table_start + header.table_bytes);
  RL_REQUIRE(verifier.VerifyBuffer<pte::Data>(nullptr), kFormat, "its table of contents is damaged");
  table_ = flatbuffers::GetRoot<pte::Data>(file.data());
  RL_REQUIRE(table_->version() == 0, kUnsupported, "it has version {}, and Rushlight reads version 0",
             table_->version());
  segments_ = file.subspan(header.segments_start, header.segments_bytes);
  for (uint32_t i = 0; i < length_of(table_->segments()); ++i) {
    const pte::Segment& part = *table_->segments()->Get(i);
    RL_REQUIRE(part.bytes() == 0 || fits(part.offset(), part.bytes(), segments_.size()), kFormat,
               "it is damaged or truncated; copy it again");
  }
  for (uint32_t i = 0; i < length_of(table_->named_segments()); ++i) {
    RL_REQUIRE(table_->named_segments()->Get(i)->segment() < length_of(table_->segments()), kFormat,
               "its table of contents is damaged");
  }
  return {};
}

std::span<const std::byte> DataFile::segment(uint32_t index) const {
  const pte::Segment& part = *table_->segments()->Get(index);
  return segments_.subspan(part.bytes() > 0 ? part.offset() : 0, part.bytes());
}

}  // namespace rushlight::format
