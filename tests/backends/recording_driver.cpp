// Stands in for Arm's Ethos-U core driver. It writes what it is given into the working folder, and then fills
// the scratch memory from the file `reply`, or fails if there is none. `reply2` and so on fill other regions.
//
// With a file `multi_variant`, it behaves as the driver does when built with ETHOSU_MULTI_VARIANT.

#include <cstdint>
#include <fstream>

namespace {

int reservations = 0;

char* memory_at(uint64_t address) {
  return reinterpret_cast<char*>(address);  // NOLINT(performance-no-int-to-ptr)
}

bool is_multi_variant() { return std::ifstream("multi_variant").is_open(); }

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

void* ethosu_reserve_driver() { return !is_multi_variant() && reservations++ == 0 ? &reservations : nullptr; }
void ethosu_release_driver(void* driver) { reservations -= driver != nullptr ? 1 : 0; }

int ethosu_invoke_v3(void* driver, const void* commands, int command_bytes, uint64_t* bases,
                     const size_t* base_bytes, int base_count, void* /*user_argument*/) {
  if (driver == nullptr && !is_multi_variant()) return -1;
  std::ofstream("commands").write(static_cast<const char*>(commands), command_bytes);
  for (int i = 0; i < base_count; ++i) {
    // The real one refuses these too.
    if (bases[i] % 16 != 0 || reinterpret_cast<uintptr_t>(commands) % 16 != 0) return -2;
    std::ofstream("region" + std::to_string(i))
        .write(memory_at(bases[i]), static_cast<std::streamsize>(base_bytes[i]));
  }
  const auto fill = [&](int region, const std::string& name) {
    return !std::ifstream(name)
                .read(memory_at(bases[region]), static_cast<std::streamsize>(base_bytes[region]))
                .fail();
  };
  const bool has_reply = fill(1, "reply");
  for (int i = 2; i < base_count; ++i) fill(i, "reply" + std::to_string(i));
  return has_reply ? 0 : -1;
}
}
#pragma GCC visibility pop
