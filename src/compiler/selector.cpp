#include "compiler/selector.h"

#include <set>

#include "base/nearest.h"

namespace rushlight::compiler {
namespace {

using ir::List;
using Kind = Selector::Kind;

constexpr std::pair<Kind, std::string_view> kPrefixes[] = {
    {Kind::kModule, "module:"}, {Kind::kNode, "node:"}, {Kind::kOperator, "op:"}, {Kind::kType, "type:"}};

/// `path` and each start of it that ends before a dot, shortest first.
List<std::string> starts_of(const std::string& path) {
  List<std::string> starts;
  for (size_t dot = path.find('.'); dot != std::string::npos; dot = path.find('.', dot + 1))
    starts.push_back(path.substr(0, dot));
  if (!path.empty()) starts.push_back(path);
  return starts;
}

/// The names of this kind that a call goes by, the least specific first.
List<std::string> names_of(const ir::Origin& origin, Kind kind) {
  if (kind == Kind::kNode) return {origin.node};
  if (kind == Kind::kModule) return starts_of(origin.module_path);
  List<std::string> names;
  if (kind == Kind::kOperator) {
    // An operator that works in place also goes by its plain name.
    std::string plain = origin.op;
    if (const size_t mark = plain.find("_.");
        mark != std::string::npos && plain.find("__") == std::string::npos)
      plain.erase(mark, 1);
    return starts_of(plain).from(1) + starts_of(origin.op).from(1);
  }
  for (const std::string& type : origin.outer_module_types + List<std::string>{origin.module_type}) {
    if (!type.empty()) names = std::move(names) + List<std::string>{type.substr(type.rfind('.') + 1), type};
  }
  return names;
}

}  // namespace

Origins origins_of(const std::list<ir::Graph>& methods) {
  std::set<const ir::Origin*> origins;
  for (const ir::Graph& graph : methods)
    for_each_node(graph.body, [&](const ir::Node& node) { origins.insert(node.origin.get()); });
  origins.erase(nullptr);
  return {origins.begin(), origins.end()};
}

Selector::Selector(std::string_view name, const Origins& origins, std::string_view role) {
  const bool has_prefix =
      std::ranges::any_of(kPrefixes, [&](const auto& entry) { return name.starts_with(entry.second); });
  List<std::string> known;
  for (const auto& [kind, prefix] : kPrefixes) {
    if (has_prefix && !name.starts_with(prefix)) continue;
    kind_ = kind;
    name_ = name.substr(has_prefix ? prefix.size() : 0);
    for (const ir::Origin* origin : origins) {
      if (strength(*origin) > 0) return;
      known = std::move(known) + names_of(*origin, kind);
    }
  }
  fail(ErrorKind::kInput, "{} '{}' matches no module, node, operator or module type of the model{}", role,
       name, known.empty() ? "" : "; the nearest names are " + nearest_names(name_, known));
}

int64_t Selector::strength(const ir::Origin& origin) const {
  constexpr int64_t kByKind[] = {3'000'000, 4'000'000, 1'000'000, 2'000'000};
  const List<std::string> names = names_of(origin, kind_);
  const int64_t place = names.rend() - std::find(names.rbegin(), names.rend(), name_);
  return place > 0 ? kByKind[static_cast<int>(kind_)] + place : 0;
}

}  // namespace rushlight::compiler
