#include "compiler/quantize/statistics.h"

#include <simdjson.h>

#include <set>

#include "base/fingerprint.h"
#include "base/json.h"
#include "base/text.h"
#include "ir/shaping.h"

namespace rushlight::compiler {
namespace {

constexpr int64_t kVersion = 1;
constexpr double kMostGain = 65536;
constexpr std::pair<int, const char*> kWidths[] = {{8, "range_8_bits"}, {16, "range_16_bits"}};

std::string write_entry(const Statistics::Entry& entry) {
  ir::List<std::string> fields;
  if (!entry.obstacle.empty()) fields.push_back(R"("float": )" + json_string(entry.obstacle));
  for (const auto& [bits, key] : kWidths) {
    if (const auto found = entry.ranges.find(bits); found != entry.ranges.end())
      fields.push_back(fmt::format(R"("{}": [{}, {}])", key, found->second.least, found->second.greatest));
  }
  if (!entry.gains.empty())
    fields.push_back(fmt::format(
        R"("gains": [{}])", join(entry.gains, ", ", [](float gain) { return fmt::format("{}", gain); })));
  return "{" + join(fields) + "}";
}

Statistics::Entry read_entry(std::string_view name, simdjson::dom::element json) try {
  Statistics::Entry entry;
  for (const simdjson::dom::key_value_pair field : simdjson::dom::object(json)) {
    if (field.key == "float") {
      entry.obstacle = std::string_view(field.value);
      continue;
    }
    if (field.key == "gains") {
      for (const simdjson::dom::element gain : simdjson::dom::array(field.value)) {
        if (!(double(gain) >= 1 && double(gain) <= kMostGain))
          malformed("the gains of '{}' must lie between 1 and {}", name, kMostGain);
        entry.gains.push_back(static_cast<float>(double(gain)));
      }
      continue;
    }
    const auto* width = std::ranges::find(kWidths, field.key, &std::pair<int, const char*>::second);
    if (width == std::end(kWidths)) malformed("'{}' has the unknown field '{}'", name, field.key);
    const simdjson::dom::array ends = field.value;
    const auto end = [&](size_t index) { return static_cast<float>(double(ends.at(index))); };
    if (ends.size() != 2 || end(0) > end(1) || !std::isfinite(end(1) - end(0)))
      malformed("the range of '{}' must be two finite numbers, the least first", name);
    entry.ranges[width->first] = {end(0), end(1)};
  }
  return entry;
} catch (const simdjson::simdjson_error&) {
  malformed(R"(the entry of '{}' must be like {{"range_8_bits": [-1.5, 2]}} or {{"float": "a reason"}})",
            name);
}

void read_model(simdjson::dom::element json, Statistics& statistics) {
  statistics.weights = std::string_view(json["weights"]);
  statistics.guarded_for = std::string_view(json["guarded_for"]);
  for (const simdjson::dom::key_value_pair entry : simdjson::dom::object(json["overrides"]))
    statistics.overrides.emplace_back(entry.key, std::string_view(entry.value));
}

}  // namespace

std::string fingerprint_of(const ir::Graph& method) {
  // Training changes all of a tensor, so its start is enough.
  constexpr size_t kReadBytes = 4096;
  std::set<uint64_t> prints;
  for_each_node(method.body, [&](const ir::Node& node) {
    if (node.is(ir::kConstant) && node.has(ir::Source::kName) && is_float(node.outputs[0].dtype))
      prints.insert(Fingerprint::of(node.data.span.first(std::min(node.data.size(), kReadBytes))));
  });
  Fingerprint all;
  for (const uint64_t print : prints) all.add(print);
  return fmt::format("{:016x}", all.value());
}

Range Statistics::range_of(const ir::List<std::string>& names, int bits) const {
  Range all;
  for (const std::string& name : names) {
    const auto found = tensors.find(name);
    if (found == tensors.end() || found->second.ranges.empty())
      fail(ErrorKind::kInput,
           "the statistics have no range for '{}'; they are of another model, target or options, so "
           "calibrate again",
           name);
    const std::map<int, Range>& ranges = found->second.ranges;
    all = all.with(ranges.contains(bits) ? ranges.at(bits) : ranges.begin()->second);
  }
  return all;
}

std::string write_statistics(const StatisticsByMethod& methods) {
  const auto write_method = [](const auto& method) {
    const std::string entries = join(method.second.tensors, ",", [](const auto& tensor) {
      return fmt::format("\n    {}: {}", json_string(tensor.first), write_entry(tensor.second));
    });
    return fmt::format("\n  {}: {{{}\n  }}", json_string(method.first), entries);
  };
  const auto write_model = [](const auto& method) {
    const Json model = Json::object({{"weights", method.second.weights},
                                     {"guarded_for", method.second.guarded_for},
                                     {"overrides", Json::map(method.second.overrides)}});
    return fmt::format("\n  {}: {}", json_string(method.first), model.text());
  };
  return fmt::format("{{\"statistics_version\": {}, \"models\": {{{}\n}}, \"methods\": {{{}\n}}}}\n",
                     kVersion, join(methods, ",", write_model), join(methods, ",", write_method));
}

StatisticsByMethod read_statistics(std::string_view json) try {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (json.starts_with(kByteOrderMark)) json.remove_prefix(kByteOrderMark.size());
  simdjson::dom::parser parser;
  const simdjson::dom::element root = parser.parse(json.data(), json.size());
  if (int64_t(root["statistics_version"]) != kVersion)
    unsupported("they come from a newer release; upgrade Rushlight");
  StatisticsByMethod methods;
  for (const simdjson::dom::key_value_pair method : simdjson::dom::object(root["methods"])) {
    Statistics& statistics = methods[std::string(method.key)];
    for (const simdjson::dom::key_value_pair tensor : simdjson::dom::object(method.value))
      statistics.tensors[std::string(tensor.key)] = read_entry(tensor.key, tensor.value);
    if (simdjson::dom::element model; root["models"][method.key].get(model) == simdjson::SUCCESS)
      read_model(model, statistics);
  }
  return methods;
} catch (const simdjson::simdjson_error& error) {
  malformed("they are not as Rushlight saves them: {}", error.what());
}

}  // namespace rushlight::compiler
