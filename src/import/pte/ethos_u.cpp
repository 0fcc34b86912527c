#include "base/text.h"
#include "import/pte/delegates.h"

namespace rushlight::import::pte {
namespace {

constexpr int64_t kBlockAlignment = 16;
/// Far more than a microcontroller has, so that a damaged size cannot take the compiler's memory.
constexpr uint32_t kMostStateBytes = 1 << 28;

struct BlockHeader {
  char name[16];
  uint32_t bytes;
  uint8_t is_external;
  uint8_t reserved[11];
};

/// The blob leaves the size of the fast scratch to the firmware, but Vela never uses more than its flags
/// allow. Empty if they leave that to a configuration file, which we do not have.
std::string most_fast_scratch(std::string_view flags) {
  const std::vector<std::string_view> words = split(flags, " ");
  // The last one counts.
  const auto flag = [&](const std::string& name) {
    std::string_view value;
    for (size_t i = 0; i < words.size(); ++i) {
      if (words[i] == name && i + 1 < words.size()) value = words[i + 1];
      if (words[i].starts_with(name + "=")) value = words[i].substr(name.size() + 1);
    }
    return value;
  };
  const std::string_view mode = flag("--memory-mode");
  if (mode == "Sram_Only" || mode == "Shared_Sram") return "0";
  if (!flag("--arena-cache-size").empty()) return std::string(flag("--arena-cache-size"));
  for (const int64_t kilobytes : {256, 384, 512}) {
    if (flag("--config") == "Arm/vela.ini" && mode == fmt::format("Dedicated_Sram_{}KB", kilobytes))
      return std::to_string(kilobytes * 1024);
  }
  return {};
}

}  // namespace

Delegated read_ethos_u(const File& file, const schema::Delegate& delegate) {
  const Bytes given = file.payload(delegate);
  std::string blob;
  std::string state;
  for (uint64_t start = 0; start < given.size();) {
    auto header = number_at<BlockHeader>(given, start);
    Bytes content = part_of(given, start + sizeof header, header.bytes);
    start += sizeof header + round_up(header.bytes, kBlockAlignment);
    if (std::exchange(header.is_external, 0) != 0) content = file.named(content.text());
    if (blob.size() + content.size() > INT32_MAX) unsupported("its payload has 2 GB");
    header.bytes = content.size();
    blob.append(reinterpret_cast<const char*>(&header), sizeof header).append(content.text());
    blob.resize(round_up(std::ssize(blob), kBlockAlignment));

    const std::string_view name(header.name, strnlen(header.name, sizeof header.name));
    if (name == "persistent_size") {
      const auto bytes = number_at<uint32_t>(content, 0);
      if (bytes > kMostStateBytes)
        unsupported("its state has {} bytes, of at most {}", bytes, kMostStateBytes);
      state.assign(bytes, '\0');
    } else if (name == "persistent_init") {
      if (content.size() != state.size())
        malformed("its state has {} bytes, but a first value of {}", state.size(), content.size());
      state = content.text();
    }
  }
  const std::string_view own = compile_spec(delegate, kOwnOptions);
  return {Bytes::holding(std::move(blob)),
          own.empty() ? most_fast_scratch(compile_spec(delegate, "compile_flags")) : std::string(own),
          Bytes::holding(std::move(state))};
}

}  // namespace rushlight::import::pte
