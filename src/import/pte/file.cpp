#include "import/pte/file.h"

#include "base/dtype.h"
#include "base/text.h"
#include "format/container.h"
#include "format/data_file.h"

namespace rushlight::import::pte {
namespace {

// Each tensor of a large model is a few tables.
constexpr uint32_t kMostTables = 100'000'000;

const schema::Program& verified(const Bytes& bytes) {
  if (bytes.size() < 8 || bytes.size() >= FLATBUFFERS_MAX_BUFFER_SIZE) malformed("its header is damaged");
  flatbuffers::Verifier verifier(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size(), 64,
                                 kMostTables);
  if (!verifier.VerifyBuffer<schema::Program>(nullptr))
    malformed("its table of contents is damaged or truncated");
  return *flatbuffers::GetRoot<schema::Program>(bytes.data());
}

Bytes bytes_of(const schema::Payload& payload, const Bytes& owner) {
  if (payload.bytes() == nullptr) return {};
  return {std::as_bytes(std::span(payload.bytes()->data(), payload.bytes()->size())), owner.owner};
}

}  // namespace

Bytes part_of(const Bytes& bytes, uint64_t offset, uint64_t size) {
  if (offset > bytes.size() || size > bytes.size() - offset)
    malformed("it is damaged or truncated; copy it again");
  return bytes.slice(offset, size);
}

File::File(Bytes bytes, const std::vector<Bytes>& data_files)
    : bytes_(std::move(bytes)), has_data_files_(!data_files.empty()) {
  using format::ExtendedHeader;
  auto header = number_at<ExtendedHeader>(bytes_, ExtendedHeader::kPosition);
  if (header.magic != ExtendedHeader::kMagic)
    header = {.program_bytes = bytes_.size(), .segments_start = bytes_.size()};
  program_ = &verified(part_of(bytes_, 0, header.program_bytes));
  if (program_->version() != 0)
    unsupported("it has version {} of ExecuTorch's format, and Rushlight reads version 0",
                program_->version());
  segments_ = part_of(bytes_, header.segments_start, bytes_.size() - header.segments_start);
  for (const schema::NamedSegment* entry : items(program_->named_segments()))
    named_.emplace(text_of(entry->name()), segment(entry->segment()));
  for (const Bytes& file : data_files) add_data_file(file);
}

void File::add_data_file(const Bytes& file) try {
  format::DataFile data;
  throw_if_failed(data.open(file.span));
  for (const schema::NamedSegment* entry : items(data.table().named_segments())) {
    const Bytes content{data.segment(entry->segment()), file.owner};
    if (entry->layout() != nullptr) layouts_.emplace(text_of(entry->name()), entry->layout());
    const auto [known, is_new] = named_.emplace(text_of(entry->name()), content);
    if (!is_new && known->second.text() != content.text())
      malformed("'{}' is also in another file, with other contents", known->first);
  }
} catch (const Error& error) {
  fail(error.kind(), "one of its data files cannot be used: {}", error.what());
}

List<std::string> File::method_names() const {
  return items(program_->methods()).map([](const schema::Method* method) {
    return std::string(text_of(method->name()));
  });
}

bool File::is_ours() const { return named_.contains(format::kWeightsName); }

Bytes File::segment(int64_t index) const {
  const schema::Segment& segment = *item(program_->segments(), index);
  return segment.bytes() > 0 ? part_of(segments_, segment.offset(), segment.bytes()) : Bytes();
}

Bytes File::payload(const schema::Delegate& delegate) const {
  const schema::PayloadReference& reference = present(delegate.payload());
  return reference.place() != 0 ? segment(reference.index())
                                : bytes_of(*item(program_->payloads(), reference.index()), bytes_);
}

Bytes File::named(std::string_view name) const {
  const auto found = named_.find(name);
  if (found != named_.end()) return found->second;
  fail(ErrorKind::kInput, "the weight '{}' is in a .ptd file{}; name that file with data=, or with --data",
       name, has_data_files_ ? " other than those given" : "");
}

Bytes File::data_of(const schema::Tensor& tensor, uint64_t size) const {
  if (tensor.extras() != nullptr && tensor.extras()->place() != 0) {
    const std::string_view name = text_of(tensor.extras()->name());
    Bytes data = named(name);
    const auto describe = [](const auto& x) {
      return fmt::format("{}[{}]", name_of(static_cast<DType>(x.dtype())), join(items(x.sizes())));
    };
    if (const auto stated = layouts_.find(name);
        stated != layouts_.end() && describe(*stated->second) != describe(tensor))
      fail(ErrorKind::kInput, "the weight '{}' is {} in the .ptd file, but the program wants {}", name,
           describe(*stated->second), describe(tensor));
    if (data.size() != size)
      fail(ErrorKind::kInput, "the weight '{}' has {} bytes in the .ptd file, but the program wants {}", name,
           data.size(), size);
    return data;
  }
  if (tensor.data_index() == 0) return {};
  const schema::SegmentParts* parts =
      tensor.placement() != nullptr ? item(program_->initial_values(), 0) : program_->constants();
  if (parts == nullptr || format::length_of(parts->offsets()) == 0)
    return part_of(bytes_of(*item(program_->inline_constants(), tensor.data_index()), bytes_), 0, size);
  return part_of(segment(parts->segment()), item(parts->offsets(), tensor.data_index()), size);
}

}  // namespace rushlight::import::pte
