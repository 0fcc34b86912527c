#include "import/pt2/symbols.h"

namespace rushlight::import::pt2 {
namespace {

using ir::Size;

struct Undefined {};

/// Empty unless the size is one symbol and nothing more.
std::string bare_symbol(const RecordedSize& size) {
  constexpr std::string_view kStart = "Symbol('";
  const std::string& text = size.expression;
  return text.starts_with(kStart) ? text.substr(kStart.size(), text.find('\'', kStart.size()) - kStart.size())
                                  : "";
}

}  // namespace

std::optional<Size> Symbols::evaluate_text(const std::string& expression) {
  if (const auto known = values_.find(expression); known != values_.end()) return known->second;
  const auto resolve = [this](std::string_view name) {
    const auto found = values_.find(name);
    if (found != values_.end()) return Number::of_integer(found->second);
    undefined_ = name;
    throw Undefined();
  };
  try {
    return values_[expression] = evaluate(expression, resolve).integer();
  } catch (const Undefined&) {
    return std::nullopt;
  }
}

std::optional<Size> Symbols::find(const RecordedSize& size) {
  return size.expression.empty() ? Size(size.example.value_or(0)) : evaluate_text(size.expression);
}

Size Symbols::get(const RecordedSize& size) {
  const std::optional<Size> found = find(size);
  if (!found) unsupported("the size {} cannot be worked out from the inputs", undefined_);
  return *found;
}

ir::Shape Symbols::get(const List<RecordedSize>& sizes) {
  return sizes.map([this](const RecordedSize& size) { return get(size); });
}

Size Symbols::reconcile(const Size& ours, const RecordedSize& recorded) {
  if (const std::optional<Size> theirs = find(recorded)) return *theirs;
  if (const std::string name = bare_symbol(recorded); !name.empty()) values_[name] = ours;
  return ours;
}

std::pair<int64_t, int64_t> Symbols::range_of(const RecordedSize& size) const {
  const auto found = archive_->ranges.find(bare_symbol(size));
  return found != archive_->ranges.end() ? found->second : std::pair(kInt64Min, kInt64Max);
}

void Symbols::define_from_inputs(ir::Graph& graph, const List<Operand>& inputs) {
  // An axis that is a symbol by itself gives it the plainest name, so those go first.
  for (const bool bare : {true, false}) {
    for (int64_t input = 0; input < inputs.size(); ++input) {
      if (!inputs[input].is_tensor) continue;
      const List<RecordedSize>& sizes = archive_->graph.tensor(inputs[input].name).sizes;
      for (int64_t axis = 0; axis < sizes.size(); ++axis) {
        if (bare_symbol(sizes[axis]).empty() == bare || find(sizes[axis])) continue;
        define_from_axis(graph, sizes[axis], {.input = input, .axis = axis}, inputs[input].name);
      }
    }
  }
}

void Symbols::define_from_axis(ir::Graph& graph, const RecordedSize& size, ir::Symbol symbol,
                               const std::string& input_name) {
  const std::string name = undefined_;
  Symbols trial = *this;
  trial.values_[name] = Size(ir::Symbol{.name = name});
  const Size length = trial.find(size).value_or(0);
  if (length.terms().size() != 1) return;
  symbol.scale = length.terms()[0].coefficient;
  symbol.offset = length.offset();
  if (symbol.scale <= 0 || length != trial.values_[name] * symbol.scale + symbol.offset) return;

  symbol.name = fmt::format("{}.shape[{}]", input_name, symbol.axis);
  if (symbol.offset != 0)
    symbol.name =
        fmt::format("({} {} {})", symbol.name, symbol.offset > 0 ? '-' : '+', std::abs(symbol.offset));
  if (symbol.scale != 1) symbol.name = fmt::format("({} // {})", symbol.name, symbol.scale);
  if (const auto range = archive_->ranges.find(name); range != archive_->ranges.end())
    std::tie(symbol.low, symbol.high) = range->second;
  symbol.low = std::max<int64_t>(symbol.low, 0);
  symbol.example = std::max<int64_t>((size.example.value_or(0) - symbol.offset) / symbol.scale, 2);
  graph.symbols.push_back(symbol);
  values_[name] = Size(symbol);
}

void Symbols::require_ranges() {
  for (const auto& [expression, range] : archive_->ranges) {
    const std::optional<Size> size = evaluate_text(expression);
    if (!size || size->symbol() != nullptr) continue;
    if (range.first > 2)
      require(less_equal(range.first, *size),
              fmt::format("{} must be at least {}", size->text(), range.first));
    require(less_equal(*size, range.second),
            fmt::format("{} must be at most {}", size->text(), range.second));
  }
}

}  // namespace rushlight::import::pt2
