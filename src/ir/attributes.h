#pragma once

#include <map>

#include "ir/size.h"
#include "steps/definition.h"

namespace rushlight::ir {

/// Integers are sizes here, so they may vary with the inputs.
struct Attribute {
  Shape integers;
  List<double> reals;
  std::string text;
};

/// A key with a value of its type.
struct Setting {
  Setting(steps::Flag key, bool flag) : name(key.name), value{{Size(flag ? 1 : 0)}} {}
  Setting(steps::Integer key, const Size& size) : name(key.name), value{{size}} {}
  Setting(steps::Integers key, Shape sizes) : name(key.name), value{std::move(sizes)} {}
  Setting(steps::Integers key, const Ints& numbers) : Setting(key, to_shape(numbers)) {}
  Setting(steps::Real key, double number) : name(key.name), value{.reals = {number}} {}
  Setting(steps::Reals key, List<double> numbers) : name(key.name), value{.reals = std::move(numbers)} {}
  Setting(steps::Text key, std::string_view text) : name(key.name), value{.text = std::string(text)} {}

  std::string_view name;
  Attribute value;
};

/// They are read and written by key, so a misspelt one does not compile.
class Attributes {
 public:
  Attributes() = default;
  Attributes(std::initializer_list<Setting> settings);

  void set(Setting setting) { by_name[std::string(setting.name)] = std::move(setting.value); }
  void erase(const auto& key) { by_name.erase(std::string(key.name)); }
  bool has(const auto& key) const { return by_name.contains(key.name); }

  // One that is absent has its key's default.
  bool get(steps::Flag key) const { return has(key) && named(key.name).integers[0] != 0; }
  int64_t get(steps::Integer key) const { return size(key).constant(); }
  Ints get(steps::Integers key) const;
  double get(steps::Real key) const { return has(key) ? named(key.name).reals[0] : key.otherwise; }
  const List<double>& get(steps::Reals key) const { return named(key.name).reals; }
  const std::string& get(steps::Text key) const { return named(key.name).text; }

  /// For integers that may vary.
  Size size(steps::Integer key) const { return has(key) ? named(key.name).integers[0] : key.otherwise; }
  const Shape& sizes(steps::Integers key) const { return named(key.name).integers; }

  /// For a part of a fused step.
  Attributes with_prefix(std::string_view prefix) const;
  /// Where both have one, the second counts.
  friend Attributes operator+(const Attributes& first, Attributes second) {
    second.by_name.insert(first.by_name.begin(), first.by_name.end());
    return second;
  }

  /// For code that takes all alike, and for the users' kernels, which have no definition.
  std::map<std::string, Attribute, std::less<>> by_name;

 private:
  const Attribute& named(std::string_view name) const;
};

}  // namespace rushlight::ir
