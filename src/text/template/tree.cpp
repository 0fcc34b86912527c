// Reads a template's tree, so that running it need check no shapes.

#include <algorithm>

#include "base/text.h"
#include "base/throw.h"
#include "text/template/builtins.h"
#include "text/template/template.h"

namespace rushlight::text {
namespace {

using Kind = Template::Kind;

constexpr size_t kAny = SIZE_MAX;

struct Form {
  std::string_view name;
  size_t least_parts;
  size_t most_parts;
  bool has_name = false;
  Builtins (*builtins)() = nullptr;
};

/// In the order of `Kind`.
constexpr Form kForms[] = {{"block", 0, kAny},
                           {"scope", 0, kAny},
                           {"print", 1, 1},
                           {"if", 2, kAny},
                           {"for", 5, 5},
                           {"set", 2, 2},
                           {"macro", 1, kAny, true},
                           {"break", 0, 0},
                           {"continue", 0, 0},
                           {"constant", 0, 0},
                           {"name", 0, 0, true},
                           {"list", 0, kAny},
                           {"tuple", 0, kAny},
                           {"dict", 0, kAny},
                           {"attribute", 1, 1, true},
                           {"item", 2, 2},
                           {"slice", 4, 4},
                           {"and", 1, kAny},
                           {"or", 1, kAny},
                           {"choice", 2, 3},
                           {"capture", 0, kAny},
                           {"operator", 1, kAny, true, template_operators},
                           {"filter", 1, kAny, true, template_filters},
                           {"test", 1, kAny, true, template_tests},
                           {"method", 1, kAny, true, template_methods},
                           {"call", 0, kAny, true},
                           {"keyword", 0, 1, true}};

[[noreturn]] void lack(const Template::Node& node, std::string_view what, std::string_view name) {
  unsupported("line {} of the chat template has the {} '{}', which is not supported", node.line, what, name);
}

void check_arguments(const Template::Node& node) {
  for (const Template::Node& part : node.parts) {
    if (part.kind == Kind::kKeyword && !node.builtin->takes_any_keyword() &&
        node.builtin->position_of(part.value.text()) < 0)
      lack(node, "argument", fmt::format("{}({}=)", node.value.text(), part.value.text()));
  }
  if (node.kind != Kind::kFilter) return;
  // These take the name of a filter or a test.
  const std::string& name = node.value.text();
  const bool is_selection = name.starts_with("select") || name.starts_with("reject");
  const size_t place = name.ends_with("attr") ? 2 : 1;
  if ((!is_selection && name != "map") || node.parts.size() <= place ||
      node.parts[place].kind != Kind::kConstant)
    return;
  const std::string& inner = node.parts[place].value.text();
  if (find_builtin(is_selection ? template_tests() : template_filters(), inner) == nullptr)
    lack(node, is_selection ? "test" : "filter", inner);
}

}  // namespace

Template::Template(const Value& tree) : root_(read(tree)) {}

Template::Node Template::read(const Value& tree) {
  constexpr size_t kHead = 3;
  const List& all = tree.list();
  if (all.size() < kHead) malformed("its chat template is damaged");
  const Form* form = std::ranges::find(kForms, all[0].text(), &Form::name);
  Node node{static_cast<Kind>(form - kForms), all[1].integer(), all[2]};
  if (form == std::end(kForms)) lack(node, "construct", all[0].text());
  const size_t count = all.size() - kHead;
  if (count < form->least_parts || count > form->most_parts ||
      (form->has_name && !node.value.is(Value::Kind::kText)) || (node.kind == Kind::kDict && count % 2 != 0))
    malformed("its chat template is damaged");
  for (size_t i = kHead; i < all.size(); ++i) node.parts.push_back(read(all[i]));
  if (node.kind == Kind::kName) names_.insert(node.value.text());
  if (form->builtins != nullptr) {
    node.builtin = find_builtin(form->builtins(), node.value.text());
    if (node.builtin == nullptr) lack(node, form->name, node.value.text());
    check_arguments(node);
  }
  return node;
}

const Builtin* find_builtin(Builtins table, std::string_view name) {
  const auto found = std::ranges::find_if(
      table, [&](const Builtin& each) { return std::ranges::count(split(each.names, " "), name) > 0; });
  return found != table.end() ? &*found : nullptr;
}

int64_t Builtin::position_of(std::string_view parameter) const {
  const std::vector<std::string_view> all = split(parameters, " ");
  const auto found = std::ranges::find(all, parameter);
  return found != all.end() ? 1 + (found - all.begin()) : -1;
}

}  // namespace rushlight::text
