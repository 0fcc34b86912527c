#include "debug/report.h"

#include "driver/sources.h"
#include "rushlight/compiler.h"

namespace rushlight::debug {

std::string Report::text() const {
  return printable(summary, true) + join(tables, "", [](const Table& table) { return table.text(); });
}

std::string describe(const plan::Origin& origin) {
  const auto after = [](const char* word, const flatbuffers::String* text) {
    return text->size() > 0 ? word + text->str() : "";
  };
  return printable(fmt::format("{} ({}){}{}", origin.node()->str(), origin.op()->str(),
                               after(" in ", origin.module_path()), after(" at ", origin.source())));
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
