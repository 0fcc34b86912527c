// Weights are only ever appended. Each is a segment with no name, by which later programs find it. A program
// names one more segment: all from the start to its own last weight.

#include "host/data_file.h"

#include <cstring>
#include <unordered_map>

#include "base/fingerprint.h"
#include "base/paths.h"
#include "base/text.h"
#include "base/throw.h"
#include "format/data_file.h"
#include "format/pte_generated.h"
#include "host/checksum.h"
#include "host/partitions.h"
#include "os/files.h"
#include "os/heap.h"

namespace rushlight::host {
namespace {

using format::DataHeader;
using format::length_of;
using format::text_of;
using Extent = std::pair<int64_t, int64_t>;

format::DataFile open_data(const Bytes& file, const std::filesystem::path& path) {
  format::DataFile data;
  if (const Status status = data.open(file.span); !status.ok())
    fail(status.kind(), "cannot use {}: {}", to_utf8(path), status.message());
  return data;
}

class DataWriter {
 public:
  explicit DataWriter(const std::filesystem::path& path) {
    if (!std::filesystem::exists(path)) return;
    old_ = os::aligned(os::map_file(path));
    const format::DataFile data = open_data(old_, path);
    for (uint32_t i = 0; i < length_of(data.table().named_segments()); ++i) {
      const pte::NamedSegment& named = *data.table().named_segments()->Get(i);
      if (!text_of(named.name()).starts_with(format::kWeightsName))
        fail(ErrorKind::kInput, "{} holds data that Rushlight did not write; name another file",
             to_utf8(path));
      names_.emplace(text_of(named.name()), named.segment());
    }
    content_ = Bytes{data.segments()}.text();
    content_.resize(round_up(std::ssize(content_), kAlignment));
    for (uint32_t i = 0; i < length_of(data.table().segments()); ++i) {
      const pte::Segment& part = *data.table().segments()->Get(i);
      segments_.emplace_back(part.offset(), part.bytes());
      const auto is_this = [i](const auto& entry) { return entry.second == i; };
      if (std::ranges::none_of(names_, is_this))
        offsets_.emplace(Bytes{data.segment(i)}.text(), part.offset());
    }
  }

  /// Returns its offset. It must outlive the writer.
  int64_t add(std::string_view weight) {
    const auto [entry, is_new] = offsets_.try_emplace(weight, content_.size());
    if (is_new) {
      segments_.emplace_back(content_.size(), weight.size());
      content_.append(weight).resize(round_up(std::ssize(content_), kAlignment));
    }
    end_ = std::max(end_, round_up(entry->second + std::ssize(weight), kAlignment));
    return entry->second;
  }

  /// The bytes that hold all that was added.
  std::span<const std::byte> added() const { return std::as_bytes(std::span(content_).first(end_)); }

  /// Names those, and returns their id.
  uint64_t name_added() {
    const uint64_t id = Fingerprint::of(added());
    if (names_.emplace(weights_name(id), segments_.size()).second) segments_.emplace_back(0, end_);
    return id;
  }

  /// It lets go of the old file, which Windows would not replace while it is mapped.
  Bytes finish() {
    os::throw_if_changed(old_);
    offsets_.clear();
    old_ = {};
    flatbuffers::FlatBufferBuilder builder;
    std::vector<flatbuffers::Offset<pte::Segment>> segments;
    std::vector<flatbuffers::Offset<pte::NamedSegment>> names;
    segments.reserve(segments_.size());
    names.reserve(names_.size());
    for (const auto& [offset, bytes] : segments_)
      segments.push_back(pte::CreateSegment(builder, offset, bytes));
    for (const auto& [name, index] : names_)
      names.push_back(pte::CreateNamedSegmentDirect(builder, name.c_str(), index));
    builder.Finish(pte::CreateDataDirect(builder, 0, &segments, &names), DataHeader::kIdentifier);

    // The header is padded, and spliced in after the root's offset and the identifier.
    constexpr uint32_t kSpliced = 48;
    std::string head(reinterpret_cast<const char*>(builder.GetBufferPointer()), builder.GetSize());
    head.insert(DataHeader::kPosition, kSpliced, 0);
    flatbuffers::WriteScalar<uint32_t>(head.data(),
                                       flatbuffers::ReadScalar<uint32_t>(head.data()) + kSpliced);
    head.resize(round_up(std::ssize(head), kAlignment));
    const DataHeader header{.table_start = kSpliced,
                            .table_bytes = builder.GetSize(),
                            .segments_start = head.size(),
                            .segments_bytes = content_.size()};
    std::memcpy(&head[DataHeader::kPosition], &header, sizeof header);
    return Bytes::holding(std::move(head.append(content_)));
  }

 private:
  Bytes old_;
  std::string content_;
  int64_t end_ = 0;
  std::vector<Extent> segments_;
  std::map<std::string, uint32_t> names_;
  std::unordered_map<std::string_view, int64_t> offsets_;
};

void move_weights(plan::Plan& plan, const Bytes& weights, DataWriter& writer) {
  const auto moved = [&](int64_t offset, int64_t bytes) {
    if (offset < 0 || !Checked(bytes).within(0, std::ssize(weights.span) - offset))
      malformed("a weight lies outside the program's weights");
    return writer.add(weights.slice(offset, bytes).text());
  };
  for (uint32_t i = 0; i < plan.buffers()->size(); ++i) {
    auto& buffer = const_cast<plan::Buffer&>(*plan.buffers()->Get(i));
    if (buffer.region() == plan::Region::Constant)
      buffer.mutate_offset(moved(buffer.offset(), plan.sizes()->Get(buffer.bytes())->a()));
  }
  for (const plan::InitialState* part : *plan.initial_state())
    const_cast<plan::InitialState*>(part)->mutate_weights_offset(
        moved(part->weights_offset(), part->bytes()));
}

}  // namespace

std::string weights_name(uint64_t id) { return fmt::format("{}/{:016x}", format::kWeightsName, id); }

Bytes find_weights(uint64_t id, const std::vector<DataSource>& data) {
  for (const DataSource& source : data) {
    const Bytes file = os::aligned(source.open());
    const format::DataFile opened = open_data(file, source.path);
    for (uint32_t i = 0; i < length_of(opened.table().named_segments()); ++i) {
      const pte::NamedSegment& named = *opened.table().named_segments()->Get(i);
      if (text_of(named.name()) == weights_name(id))
        return os::aligned({opened.segment(named.segment()), file.owner});
    }
  }
  fail(ErrorKind::kInput,
       "the program's weights are in a .ptd file{}; name that file with data=, or with --data",
       data.empty() ? "" : " other than those given");
}

void save_apart(const Program& program, const std::filesystem::path& path,
                const std::filesystem::path& data) {
  const Program::Contents& contents = program.contents();
  if (contents.is_foreign() || is_bare(path))
    unsupported("only a program for Rushlight's own runtime can have its weights in a .ptd file");
  os::Inputs::refuse_replacing(path);
  if (weakly_canonical(absolute(path)) == weakly_canonical(absolute(data)))
    fail(ErrorKind::kInput, "the program and its weights cannot both be {}", to_utf8(path));

  // The head is changed in place, since its length depends on no offset.
  const size_t head_bytes = contents.container.weights().data() - contents.bytes.data();
  const os::Allocation head(static_cast<int64_t>(head_bytes));
  std::memcpy(head.data(), contents.bytes.data(), head_bytes);
  pte::Program& table = *pte::GetMutableProgram(head.data());
  for (const pte::Segment* segment : *table.segments()) const_cast<pte::Segment*>(segment)->mutate_bytes(0);
  std::fill_n(
      head.data() + format::ExtendedHeader::kPosition + offsetof(format::ExtendedHeader, segments_bytes),
      sizeof(uint64_t), std::byte{0});
  format::Container container;
  throw_if_failed(container.open(head.first(head_bytes).span));

  const auto plan = [&](size_t method) -> auto& { return const_cast<plan::Plan&>(container.plan(method)); };
  os::while_locked(data, [&] {
    DataWriter writer(data);
    for (size_t method = 0; method < container.method_count(); ++method)
      move_weights(plan(method), contents.weights, writer);
    const uint64_t id = writer.name_added();
    for (size_t method = 0; method < container.method_count(); ++method) {
      if (!plan(method).mutate_weights_id(id))
        malformed("the program has no place for the name of its weights");
      if (plan(method).checksum() != 0) plan(method).mutate_checksum(id);
    }
    if (plan(0).plan_checksum() != 0) seal(container, writer.added());
    os::throw_if_changed(contents.weights);
    os::update_file(data, writer.finish());
  });
  os::write_file(path, head.first(head_bytes).text());
}

}  // namespace rushlight::host
