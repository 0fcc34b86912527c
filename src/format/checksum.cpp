#include "format/checksum.h"

#include "base/fingerprint.h"

namespace rushlight::format {

// One fingerprint waits for each multiplication, and manages 4 GB/s. Eight, each over its own stripe, keep
// up with memory on any 64-bit CPU, and are a few hundred bytes of code on a microcontroller.
uint64_t checksum_of_block(std::span<const std::byte> bytes, size_t start) {
  constexpr size_t kStripes = 8;
  const std::span block = bytes.subspan(start, std::min(kChecksumBlock, bytes.size() - start));
  const size_t stripe = block.size() / kStripes / sizeof(uint64_t) * sizeof(uint64_t);
  std::array<Fingerprint, kStripes> prints;
  for (size_t offset = 0; offset < stripe; offset += sizeof(uint64_t)) {
#ifndef __OPTIMIZE_SIZE__
#pragma GCC unroll 8
#endif
    for (size_t index = 0; index < kStripes; ++index) {
      uint64_t word = 0;
      std::memcpy(&word, &block[index * stripe + offset], sizeof word);
      prints[index].add(word);
    }
  }
  Fingerprint whole;
  whole.add(start);
  for (const Fingerprint& print : prints) whole.add(print.value());
  whole.add(block.subspan(kStripes * stripe));
  return whole.value();
}

uint64_t checksum_of(std::span<const std::byte> bytes) {
  uint64_t sum = 0;
  for (size_t start = 0; start < bytes.size(); start += kChecksumBlock)
    sum += checksum_of_block(bytes, start);
  return sum;
}

uint64_t checksum_of_plan(std::string_view method, const plan::Plan& plan, std::span<const std::byte> bytes) {
  const void* field =
      reinterpret_cast<const flatbuffers::Table&>(plan).GetAddressOf(plan::Plan::VT_PLAN_CHECKSUM);
  const size_t before = static_cast<const std::byte*>(field) - bytes.data();
  Fingerprint print;
  for (const std::span part :
       {std::as_bytes(std::span(method)), bytes.first(before), bytes.subspan(before + sizeof(uint64_t))})
    print.add(checksum_of(part));
  return print.value();
}

Status verify_plan(std::string_view method, const plan::Plan& plan, std::span<const std::byte> bytes) {
  RL_REQUIRE(plan.plan_checksum() == 0 || plan.plan_checksum() == checksum_of_plan(method, plan, bytes),
             kFormat, "its plan is damaged; copy it again");
  return {};
}

Status verify_weights(const plan::Plan& plan, std::span<const std::byte> weights,
                      decltype(checksum_of)* compute) {
  RL_REQUIRE((plan.checksum() == 0 || plan.checksum() == Fingerprint::of(weights)) &&
                 (plan.weights_checksum() == 0 || plan.weights_checksum() == compute(weights)),
             kFormat, "its weights are damaged, since they do not match their checksum; copy it again");
  return {};
}

}  // namespace rushlight::format
