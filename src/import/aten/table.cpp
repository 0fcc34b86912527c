#include "import/aten/table.h"

#include "base/text.h"
#include "import/read_real.h"

namespace rushlight::import::aten {
namespace {

// The recorded result shows all that these mean to us. A generator can only be None.
constexpr std::string_view kNeverRead[] = {"device",        "dtype",        "generator",  "layout",
                                           "memory_format", "non_blocking", "pin_memory", "requires_grad"};

bool contains(std::span<const std::string_view> names, std::string_view name) {
  return std::ranges::count(names, name) > 0;
}

Argument parse_default(std::string_view text) {
  if (text == "None") return {};
  if (text == "True" || text == "False") return {.number = Number::of_bool(text == "True")};
  if (text.starts_with('\'')) return {.text = std::string(text.substr(1, text.size() - 2))};
  double number = 0;
  read_real(text, number);
  return {.number = text.find_first_of(".e") == std::string_view::npos
                        ? Number::of_integer(static_cast<int64_t>(number))
                        : Number::of_real(number)};
}

Definition::Parameter parse_parameter(std::string_view text) {
  const std::vector<std::string_view> parts = split(text, "=");
  Definition::Parameter parameter{split(parts[0], "|")};
  if (parts[0] == "self") parameter.names.emplace_back("input");
  if (parts.size() > 1) parameter.otherwise = parse_default(parts[1]);
  return parameter;
}

bool accepts(const Definition& definition, const List<std::string>& names) {
  const auto is_known = [&](const std::string& name) {
    return contains(kNeverRead, name) || contains(definition.ignored, name) ||
           std::ranges::any_of(definition.parameters,
                               [&](const Definition::Parameter& p) { return contains(p.names, name); });
  };
  const auto is_given = [&](const Definition::Parameter& p) {
    return p.otherwise ||
           std::ranges::any_of(names, [&](const std::string& name) { return contains(p.names, name); });
  };
  return std::ranges::all_of(names, is_known) && std::ranges::all_of(definition.parameters, is_given);
}

void widen(Argument& argument, std::optional<DType> autocast) {
  if (argument.items) {
    for (Argument& item : *argument.items) widen(item, autocast);
  }
  Value& x = argument.tensor;
  if (x && autocast && x.dtype() == DType::kFloat32 && x.rank() > 0) x = convert(x, *autocast);
  if (x && is_half(x.dtype())) x = convert(x, DType::kFloat32);
}

const Number& number_in(const Argument& argument) {
  if (!argument.number) unsupported("an argument must be a number");
  return *argument.number;
}

}  // namespace

void load(const Argument& from, Value& to) {
  if (from.complex) {
    to = complex(from.complex->first, from.complex->second);
  } else if (!from.is_none()) {
    to = from.tensor ? from.tensor : number_in(from).value();
  }
}
void load(const Argument& from, Size& to) {
  to = from.tensor ? read(from.tensor) : number_in(from).integer();
}
void load(const Argument& from, int64_t& to) { to = number_in(from).integer().constant(); }
void load(const Argument& from, bool& to) {
  to = !from.is_none() && number_in(from).integer().constant() != 0;
}
void load(const Argument& from, double& to) { to = number_in(from).constant(); }

void load(const Argument& from, std::string_view& to) {
  if (!from.text && !from.is_none()) unsupported("an argument must be a string");
  if (from.text) to = *from.text;
}

Values Match::lower(const NamedArguments& arguments, Call call, bool autocast) const {
  List<Argument> ordered;
  for (const Definition::Parameter& parameter : definition->parameters) {
    const auto given = std::ranges::find_if(
        arguments, [&](const auto& entry) { return contains(parameter.names, entry.first); });
    ordered.push_back(given != arguments.end() ? given->second : *parameter.otherwise);
    if (kind == Kind::kMath)
      widen(ordered.back(), autocast && is_half(call.dtype) ? std::optional(call.dtype) : std::nullopt);
  }
  call.name = definition->name;
  call.is_in_place = !destination.empty() && destination != "out";
  return definition->invoke(definition->function, ordered, call);
}

const Table& Table::get() {
  static const Table kTable;
  return kTable;
}

Table::Table() {
  const std::pair<std::string_view, void (*)(Table&)> families[] = {
      {"Activations", define_activations},
      {"Arithmetic and logic", define_arithmetic},
      {"Assertions", define_assertions},
      {"Convolution and pooling", define_convolutions},
      {"Creation and conversion", define_creation},
      {"Histograms and segments", define_histograms},
      {"Indexing", define_indexing},
      {"Linear algebra", define_linear_algebra},
      {"Norms", define_norms},
      {"Sorting and searching", define_ordering},
      {"Polynomials", define_polynomials},
      {"Products and distances", define_products},
      {"Quantization", define_quantization},
      {"Random numbers and dropout", define_random},
      {"Rearranging", define_rearranging},
      {"Reductions and scans", define_reductions},
      {"Regions and deformable convolution", define_regions},
      {"Resizing, sampling and boxes", define_sampling},
      {"Attention", define_attention},
      {"Recurrent layers", define_recurrence},
      {"Special functions", define_special},
      {"Fourier transforms and windows", define_spectra},
      {"Views", define_views}};
  for (const auto& [family, define] : families) {
    family_ = family;
    define(*this);
  }
}

void Table::add(Kind kind, Sharing sharing, std::string_view signature, int parameter_count,
                void (*function)(), decltype(Definition::invoke) invoke) {
  const size_t open = signature.find('(');
  const std::string_view inside = signature.substr(open + 1, signature.size() - open - 2);
  const size_t semicolon = std::min(inside.find("; "), inside.size());
  Definition definition{.kind = kind, .sharing = sharing, .function = function, .invoke = invoke};
  for (const std::string_view text : split(inside.substr(0, semicolon), ", "))
    definition.parameters.push_back(parse_parameter(text));
  if (semicolon < inside.size()) definition.ignored = split(inside.substr(semicolon + 2), ", ");
  if (definition.parameters.size() != parameter_count)
    fail(ErrorKind::kFailure, "'{}' does not fit its function", signature);
  for (const std::string_view name : split(signature.substr(0, open), "|")) {
    definition.name = name;
    if (!definitions_.contains(name)) families_[family_].push_back(name);
    definitions_.emplace(name, definition);
  }
}

const Definition* Table::find_overload(std::string_view name, const List<std::string>& argument_names) const {
  for (auto [entry, end] = definitions_.equal_range(name); entry != end; ++entry) {
    if (accepts(entry->second, argument_names)) return &entry->second;
  }
  return nullptr;
}

Sharing Table::sharing_of(std::string_view op, const List<std::string>& argument_names) const {
  const std::optional<Match> match = find(op, argument_names);
  return match ? match->definition->sharing : kNone;
}

std::optional<Match> Table::find(std::string_view op, const List<std::string>& argument_names) const {
  std::string name(op.substr(0, op.rfind('.')));
  if (name.starts_with("aten.")) name.erase(0, name.find('.') + 1);
  const List<std::string> inputs =
      argument_names.contains("out") ? argument_names.before(-1) : argument_names;
  std::string destination = inputs.size() < argument_names.size() ? "out" : "";
  if (const Definition* found = find_overload(name, inputs))
    return Match{found, destination.empty() ? found->kind : std::max(found->kind, Kind::kExact), destination};

  if (name.ends_with("_copy")) {
    const Definition* found = find_overload(name.substr(0, name.rfind('_')), inputs);
    if (found == nullptr || found->kind >= Kind::kExact) return std::nullopt;
    return Match{found, Kind::kExact, destination};
  }
  if (!name.ends_with('_') || inputs.empty()) return std::nullopt;
  const Definition* found = find_overload(
      name.starts_with("__i") ? "__" + name.substr(3) : name.substr(0, name.size() - 1), inputs);
  if (found == nullptr) return std::nullopt;
  // A view in place changes only how its result is seen, and later nodes use that result.
  return Match{found, found->kind, found->kind < Kind::kExact ? "" : inputs[0]};
}

}  // namespace rushlight::import::aten
