#include "driver/spelling.h"

#include <algorithm>

#include "base/letter_case.h"
#include "driver/targets.h"
#include "os/platform.h"

namespace rushlight::driver {
namespace {

void make_lower(std::string& text) { text = lower_case(text); }

/// Other values are the user's or a vendor's names.
std::string option_value(const std::string& name, const std::string& given) {
  std::string lower = lower_case(given);
  if (name == "config") return with_home(given);
  if (name == "optimise" && !lower.empty()) return upper_case(lower.substr(0, 1)) + lower.substr(1);
  return name == "sizes" || lower == "true" || lower == "false" ? lower : given;
}

void respell(Target& target) {
  if (target.backend) return;
  target.name = usual_name(target.name);
  std::map<std::string, std::string> options;
  for (const auto& [given, value] : target.options) {
    const std::string name = lower_case(given);
    options[name] = option_value(name, value);
  }
  target.options = std::move(options);
}

void respell(NumberFormat& format) {
  make_lower(format.format);
  if (format.observer) make_lower(*format.observer);
  if (format.rounding) make_lower(*format.rounding);
}

}  // namespace

CompileOptions in_usual_spelling(CompileOptions options) {
  make_lower(options.runtime);
  make_lower(options.precision);
  for (Target& target : options.targets) respell(target);
  for (auto& [op, shader] : options.shaders) {
    for (auto* names : {&shader.filter, &shader.address_mode, &shader.border_color})
      std::ranges::for_each(*names, make_lower);
  }
  if (options.quantize) {
    respell(*options.quantize);
    make_lower(options.quantize->cache);
    for (auto& [name, format] : options.quantize->overrides) respell(format);
  }
  return options;
}

std::string with_home(const std::string& path) {
  std::optional<std::string> home = os::environment_variable("HOME");
  if (!home) home = os::environment_variable("USERPROFILE");
  return home && path.starts_with("~/") ? *home + path.substr(1) : path;
}

}  // namespace rushlight::driver
