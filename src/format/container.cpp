#include "format/container.h"

#include <cstring>

#include "base/arithmetic.h"
#include "format/checksum.h"
#include "format/pte_generated.h"

namespace rushlight::format {

Status Container::open(std::span<const std::byte> file) {
  RL_REQUIRE(reinterpret_cast<uintptr_t>(file.data()) % kAlignment == 0, kFailure,
             "a program must be aligned to {} bytes", kAlignment);
  RL_REQUIRE(file.size() >= 8 && pte::ProgramBufferHasIdentifier(file.data()), kFormat,
             "it is not a .pte file");
  RL_REQUIRE(file.size() >= ExtendedHeader::kPosition + sizeof(ExtendedHeader), kFormat,
             "it is truncated: only {} bytes are there", file.size());
  ExtendedHeader header;
  std::memcpy(&header, &file[ExtendedHeader::kPosition], sizeof header);
  if (header.magic != ExtendedHeader::kMagic || header.length < sizeof header) {
    header = {.program_bytes = file.size(), .segments_start = file.size()};
  }
  RL_REQUIRE(header.program_bytes <= header.segments_start && header.segments_start <= kMaxCount &&
                 header.segments_bytes <= kMaxCount,
             kFormat, "its header is damaged");
  const uint64_t whole = header.segments_start + header.segments_bytes;
  RL_REQUIRE(whole <= file.size(), kFormat,
             "it is truncated: {} of its {} bytes are there; copy or compile it again", file.size(), whole);

  RL_REQUIRE(header.program_bytes < FLATBUFFERS_MAX_BUFFER_SIZE, kFormat, "its header is damaged");
  flatbuffers::Verifier verifier(reinterpret_cast<const uint8_t*>(file.data()), header.program_bytes);
  RL_REQUIRE(pte::VerifyProgramBuffer(verifier), kFormat, "its table of contents is damaged or truncated");
  program_ = pte::GetProgram(file.data());
  RL_REQUIRE(program_->version() == 0, kUnsupported, "its container has version {}; upgrade Rushlight",
             program_->version());
  RL_REQUIRE(method_count() > 0, kFormat, "it has no methods");
  for (size_t method = 0; method < method_count(); ++method) {
    const plan::Plan* checked = nullptr;
    RL_TRY(find_plan(method));
    const std::span<const std::byte> payload = plan_bytes(method);
    RL_TRY(open_plan(payload, checked));
    RL_TRY(verify_plan(method_name(method), *checked, payload));
  }
  return find_weights(file.subspan(header.segments_start, header.segments_bytes));
}

Status Container::find_weights(std::span<const std::byte> segments) {
  for (uint32_t i = 0; i < length_of(program_->named_segments()); ++i) {
    const pte::NamedSegment& named = *program_->named_segments()->Get(i);
    if (text_of(named.name()) != kWeightsName || named.segment() >= length_of(program_->segments())) continue;
    const pte::Segment& segment = *program_->segments()->Get(named.segment());
    if (segment.offset() > segments.size() || segment.bytes() > segments.size() - segment.offset()) break;
    weights_ = segments.subspan(segment.offset(), segment.bytes());
    if (reinterpret_cast<uintptr_t>(weights_.data()) % kAlignment == 0) return {};
  }
  return failure(ErrorKind::kFormat, "its weights are missing or misplaced");
}

Status Container::find_plan(size_t method) const {
  const pte::Method& entry = *program_->methods()->Get(method);
  const pte::Delegate* delegate = length_of(entry.delegates()) == 1 ? entry.delegates()->Get(0) : nullptr;
  RL_REQUIRE(delegate != nullptr && text_of(delegate->backend()) == kBackendName &&
                 length_of(entry.operators()) == 0,
             kFormat, "it was written by ExecuTorch; `rushlight compile` turns it into one of ours");
  const pte::PayloadReference* reference = delegate->payload();
  RL_REQUIRE(
      reference != nullptr && reference->place() == 0 && reference->index() < length_of(program_->payloads()),
      kFormat, "the plan of method '{}' is missing", method_name(method));
  return {};
}

size_t Container::method_count() const { return length_of(program_->methods()); }

std::string_view Container::method_name(size_t method) const {
  return text_of(program_->methods()->Get(method)->name());
}

std::span<const std::byte> Container::plan_bytes(size_t method) const {
  const uint32_t payload = program_->methods()->Get(method)->delegates()->Get(0)->payload()->index();
  const auto* bytes = program_->payloads()->Get(payload)->bytes();
  return std::as_bytes(std::span(bytes != nullptr ? bytes->data() : nullptr, length_of(bytes)));
}

const plan::Plan& Container::plan(size_t method) const { return *plan::GetPlan(plan_bytes(method).data()); }

}  // namespace rushlight::format
