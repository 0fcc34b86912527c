#include "backends/ethos_u/run/blob.h"

#include <algorithm>
#include <cstring>

#include "base/arithmetic.h"
#include "base/read_number.h"
#include "base/status.h"

namespace rushlight::ethos_u {
namespace {

#define RL_VERIFY(condition) \
  RL_REQUIRE(condition, kFormat, "an Ethos-U payload is damaged: expected {}", #condition)

constexpr int64_t kBlockAlignment = 16;

struct BlockHeader {
  char name[16];
  uint32_t bytes;
  uint8_t is_external;
  uint8_t reserved[11];
};

struct Port {
  int32_t shape[6];
  int32_t element_bytes;
  Place place;
};

template <class T>
T read(Span bytes, size_t offset = 0) {
  T value;
  std::memcpy(&value, bytes.data() + offset, sizeof value);
  return value;
}

/// A list of ports starts with their count.
size_t start_of_port(size_t index) { return sizeof(int32_t) + index * sizeof(Port); }

/// A command has a code in its low half and a parameter in its high half. Nothing is read from the fast
/// scratch that was not written there, by a layer or by DMA.
bool writes_fast_scratch(Span stream, bool has_chains) {
  constexpr uint32_t kHasOperand = 0x4000;
  constexpr uint32_t kStartDma = 0x10;
  constexpr uint32_t kSetResultPrecision = 0x114;
  constexpr uint32_t kSetResultRegion = 0x11F;
  constexpr uint32_t kSetDmaDestinationRegion = 0x131;
  constexpr uint32_t kRegionAndMode = 0x107;
  constexpr uint32_t kChained = 2;
  uint32_t region = kScratch;
  bool is_chained = false;
  for (size_t at = 0; at + sizeof(uint32_t) <= stream.size(); at += sizeof(uint32_t)) {
    const uint32_t code = read<uint16_t>(stream, at);
    const uint32_t parameter = read<uint16_t>(stream, at + sizeof(uint16_t));
    if ((code & kHasOperand) != 0) at += sizeof(uint32_t);
    if (code == kSetDmaDestinationRegion && (parameter & kRegionAndMode) == kFastScratch) return true;
    // The U85 may hand a result straight to the next layer. Then its region is the number of a chain.
    if (code == kSetResultPrecision) is_chained = has_chains && parameter >> 14 == kChained;
    if (code == kSetResultRegion) region = parameter;
    if (code < kStartDma && region == kFastScratch && !is_chained) return true;
  }
  return false;
}

}  // namespace

Status Blob::open(const DelegateCall& call) {
  RL_TRY(read_blocks(call.payload));
  int64_t& fast_bytes = region_bytes[kFastScratch];
  const size_t length = read_number(call.options, fast_bytes);
  RL_VERIFY(length == call.options.size() && 0 <= fast_bytes && fast_bytes <= UINT32_MAX);
  RL_TRY(check_ports(inputs_, call.inputs, kInputs));
  return check_ports(outputs_, call.outputs, kOutputs);
}

Status Blob::read_blocks(Span rest) {
  Span scratch_size;
  Span persistent_size;
  Span unused;
  const std::pair<std::string_view, Span*> blocks[] = {{"vela_bin_stream", &unused},
                                                       {"cmd_data", &commands},
                                                       {"weight_data", &weights},
                                                       {"scratch_size", &scratch_size},
                                                       {"persistent_size", &persistent_size},
                                                       {"persistent_init", &unused},
                                                       {"inputs", &inputs_},
                                                       {"outputs", &outputs_},
                                                       {"vela_end_stream", &unused}};
  for (std::string_view name; name != "vela_end_stream";) {
    RL_VERIFY(rest.size() >= sizeof(BlockHeader));
    const auto header = read<BlockHeader>(rest);
    const bool is_first = name.empty();
    name = {reinterpret_cast<const char*>(rest.data()),
            static_cast<size_t>(std::ranges::find(header.name, '\0') - header.name)};
    rest = rest.subspan(sizeof header);
    const int64_t padded = round_up(header.bytes, kBlockAlignment);
    RL_VERIFY(is_first == (name == "vela_bin_stream") && !name.empty() && padded <= std::ssize(rest));
    const auto* block = std::ranges::find(blocks, name, &std::pair<std::string_view, Span*>::first);
    RL_REQUIRE(block != std::end(blocks), kUnsupported,
               "an Ethos-U payload has the block '{}', which ExecuTorch 1.6 does not write", name);
    RL_REQUIRE(
        header.is_external == 0, kUnsupported,
        "an Ethos-U payload has its '{}' in a .ptd file; compile ExecuTorch's .pte file with that data",
        name);
    *block->second = rest.first(header.bytes);
    rest = rest.subspan(padded);
  }
  RL_VERIFY(!commands.empty() && commands.size() <= INT32_MAX && weights.data() != nullptr);
  RL_VERIFY(scratch_size.size() == sizeof(uint32_t));
  RL_VERIFY(persistent_size.empty() || persistent_size.size() == sizeof(uint32_t));
  region_bytes[kWeights] = std::ssize(weights);
  region_bytes[kScratch] = read<uint32_t>(scratch_size);
  region_bytes[kPersistent] = persistent_size.empty() ? 0 : read<uint32_t>(persistent_size);
  return {};
}

Status Blob::check_ports(Span list, std::span<const Tensor* const> tensors, Region own) {
  if (region_bytes[kPersistent] > 0) {
    RL_REQUIRE(list.size() != start_of_port(tensors.size()), kUnsupported,
               "an Ethos-U payload keeps state, so it cannot run bare; compile ExecuTorch's .pte file");
    RL_VERIFY(!tensors.empty() && tensors.back()->byte_count() == region_bytes[kPersistent]);
    tensors = tensors.first(tensors.size() - 1);
  }
  RL_VERIFY(list.size() == start_of_port(tensors.size()));
  for (size_t index = 0; index < tensors.size(); ++index) {
    const auto [shape, element_bytes, place] = read<Port>(list, start_of_port(index));
    Checked bytes = element_bytes;
    for (const int32_t size : shape) bytes = bytes * size;
    RL_VERIFY(bytes.ok() && bytes.value() == static_cast<int64_t>(tensors[index]->byte_count()));
    // With Vela's --separate-io-regions, the ports are all that says how large their regions are.
    const Checked end = bytes + place.offset;
    RL_VERIFY((place.region == kScratch || place.region == own) && place.offset >= 0 &&
              end.within(0, place.region == own ? INT32_MAX : region_bytes[kScratch]));
    region_bytes[place.region] = std::max(region_bytes[place.region], end.value());
  }
  return {};
}

Place Blob::place_of(Span list, size_t index) {
  return start_of_port(index) < list.size() ? read<Port>(list, start_of_port(index)).place
                                            : Place{0, kPersistent};
}

bool Blob::may_use_fast_scratch() const {
  // Vela writes "COP1", three words of configuration, and then padding and the count of commands.
  constexpr size_t kProductByte = 11;
  constexpr size_t kStreamStart = 32;
  constexpr uint8_t kStartStream = 2;
  constexpr int kU55 = 0;
  constexpr int kU85 = 2;
  if (commands.size() < kStreamStart || std::memcmp(commands.data(), "COP1", 4) != 0 ||
      read<uint8_t>(commands, kStreamStart - sizeof(uint32_t)) != kStartStream)
    return true;
  const int product = read<uint8_t>(commands, kProductByte) >> 4;
  return product != kU55 && writes_fast_scratch(commands.subspan(kStreamStart), product == kU85);
}

}  // namespace rushlight::ethos_u
