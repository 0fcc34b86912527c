#include "ir/attributes.h"

namespace rushlight::ir {

Attributes::Attributes(std::initializer_list<Setting> settings) {
  for (const Setting& setting : settings) set(setting);
}

Ints Attributes::get(steps::Integers key) const {
  return sizes(key).map([](const Size& size) { return size.constant(); });
}

Attributes Attributes::with_prefix(std::string_view prefix) const {
  Attributes renamed;
  for (const auto& [name, attribute] : by_name) renamed.by_name[std::string(prefix) + name] = attribute;
  return renamed;
}

const Attribute& Attributes::named(std::string_view name) const {
  static const Attribute kAbsent;
  const auto found = by_name.find(name);
  return found != by_name.end() ? found->second : kAbsent;
}

}  // namespace rushlight::ir
