#include "backends/qnn/run/manifest.h"

#include <charconv>

#include "base/text.h"
#include "base/throw.h"

namespace rushlight::qnn {

Manifest Manifest::read(std::string_view text) {
  Manifest manifest;
  for (const std::string_view line : split(text, "\n")) {
    const std::vector<std::string_view> all = split(line, "\t");
    if (all.size() < 2) continue;
    const std::string_view key = all[0];
    const std::vector<std::string> words(all.begin() + 1, all.end());
    if (key == "inputs") manifest.inputs = words;
    if (key == "outputs") manifest.outputs = words;
    if (key == "set") manifest.settings[words.front()] = words.back();
    if (key == "source") manifest.is_source = words[0] == "1";
    if (key == "graph") manifest.graph = words[0];
    if (key == "shared_buffers") manifest.shares_buffers = words[0] == "1";
    const char* end = all[1].data() + all[1].size();
    if (key == "spill_fill" && std::from_chars(all[1].data(), end, manifest.spill_fill_bytes).ptr != end)
      malformed("the options of a QNN partition are damaged");
  }
  return manifest;
}

std::string Manifest::write() const {
  std::string text = fmt::format(
      "inputs\t{}\noutputs\t{}\nsource\t{:d}\ngraph\t{}\nshared_buffers\t{:d}\nspill_fill\t{}\n",
      join(inputs, "\t"), join(outputs, "\t"), is_source, graph, shares_buffers, spill_fill_bytes);
  for (const auto& [key, value] : settings) text += fmt::format("set\t{}\t{}\n", key, value);
  return text;
}

}  // namespace rushlight::qnn
