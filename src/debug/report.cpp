#include "debug/report.h"

#include "driver/sources.h"
#include "host/report.h"
#include "rushlight/compiler.h"
#include "steps/external.h"

namespace rushlight::debug {

void Report::set_findings(std::vector<Finding> all) {
  findings = std::move(all);
  findings.resize(std::min(findings.size(), kMostFindings));
  const auto json_of = [](const Finding& each) {
    return Json::object({{"cost", each.cost}, {"cause", each.cause}, {"advice", each.advice}});
  };
  json = std::move(json).with({{"findings", Json::list(findings, json_of)}});
}

std::string Report::text() const {
  const std::string verdict = join(findings, "", [](const Finding& each) {
    return fmt::format("  {}: {}\n    {}\n", each.cost, printable(each.cause), printable(each.advice));
  });
  return printable(summary, true) + (verdict.empty() ? "" : "\nWhat costs most\n" + verdict) +
         join(tables, "", [](const Table& table) { return table.text(); });
}

std::string describe(const plan::Origin& origin) {
  const auto after = [](const char* word, const flatbuffers::String* text) {
    return text->size() > 0 ? word + text->str() : "";
  };
  return printable(fmt::format("{} ({}){}{}", origin.node()->str(), origin.op()->str(),
                               after(" in ", origin.module_path()), after(" at ", origin.source())));
}

StepName::StepName(const plan::Plan& plan, uint32_t step) {
  const plan::Step& found = *plan.steps()->Get(step);
  kernel = found.action_as_Kernel()->name()->str();
  is_partition = kernel == steps::Delegation::kStep.name;
  if (!is_partition) {
    if (found.origin() >= 0) origin = plan.origins()->Get(found.origin());
    return;
  }
  for (uint32_t index = 0; index < plan.partitions()->size(); ++index) {
    const plan::Partition& partition = *plan.partitions()->Get(index);
    if (partition.step() != step) continue;
    kernel = fmt::format("partition {} on {}", index, partition.target()->str());
    return;
  }
}

Json StepName::json() const { return origin != nullptr ? host::json_of(*origin) : Json::object(); }

std::string milliseconds_text(double milliseconds) {
  return fmt::format("{:.{}f} ms", milliseconds,
                     milliseconds < 1     ? 3
                     : milliseconds < 10  ? 2
                     : milliseconds < 100 ? 1
                                          : 0);
}

std::string percent(double part, double whole) {
  return whole > 0 ? fmt::format("{:.1f}%", 100 * part / whole) : "";
}

Program open_any(const std::filesystem::path& path, const std::vector<std::filesystem::path>& data,
                 bool intermediates) {
  return driver::is_exported(path) ? compile(path, {.intermediates = intermediates})
                                   : open_program(path, data);
}

}  // namespace rushlight::debug
