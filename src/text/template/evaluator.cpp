#include <algorithm>
#include <utility>

#include "base/throw.h"
#include "text/template/builtins.h"
#include "text/template/template.h"

namespace rushlight::text {
namespace {

using Kind = Template::Kind;
using Node = Template::Node;
using Type = Value::Kind;

constexpr int64_t kMostSteps = 1 << 25;
constexpr int kMostNesting = 250;
/// The handle of a function that is no macro.
constexpr int64_t kOpaque = -1;

class Evaluator {
 public:
  explicit Evaluator(const Dict& variables) : scopes_{{variables, 0}} {}

  MarkedText render(const Node& root) try {
    run(root);
    return std::move(out_);
  } catch (const Error& error) {
    fail(ErrorKind::kInput, "the model's chat template does not take these messages: {} (at its line {})",
         error.what(), line_);
  }

 private:
  enum class Flow : uint8_t { kOn, kBreak, kContinue };

  struct Scope {
    Dict variables;
    size_t outer;
  };
  struct Macro {
    const Node* node;
    size_t scope;
  };

  /// One step of work, and one level of nesting while it lives.
  class Visit {
   public:
    Visit(Evaluator& evaluator, const Node& node) : depth_(evaluator.depth_) {
      evaluator.line_ = node.line;
      evaluator.budget_.spend(1);
      if (++depth_ > kMostNesting) fail(ErrorKind::kInput, "it nests more than {} deep", kMostNesting);
    }
    Visit(const Visit&) = delete;
    Visit& operator=(const Visit&) = delete;
    ~Visit() { --depth_; }

   private:
    int& depth_;
  };

  template <class Body>
  auto in_scope(size_t outer, Body body) {
    scopes_.push_back({{}, outer});
    auto result = body();
    scopes_.pop_back();
    return result;
  }
  size_t innermost() const { return scopes_.size() - 1; }

  Flow run_all(const std::vector<Node>& nodes) {
    for (const Node& node : nodes) {
      if (const Flow flow = run(node); flow != Flow::kOn) return flow;
    }
    return Flow::kOn;
  }

  Flow run(const Node& node) {
    const Visit visit(*this, node);
    const std::vector<Node>& parts = node.parts;
    switch (node.kind) {
      case Kind::kBlock: return run_all(parts);
      case Kind::kScope: return in_scope(innermost(), [&] { return run_all(parts); });
      case Kind::kIf:
        for (size_t i = 0; i < parts.size(); i += 2) {
          if (i + 1 == parts.size()) return run(parts[i]);
          if (evaluate(parts[i]).is_true()) return run(parts[i + 1]);
        }
        break;
      case Kind::kFor: return run_loop(node);
      case Kind::kBreak: return Flow::kBreak;
      case Kind::kContinue: return Flow::kContinue;
      case Kind::kSet: assign(parts[0], evaluate(parts[1])); break;
      case Kind::kMacro:
        scopes_.back().variables.set(node.value, Value::handle(Type::kFunction, std::ssize(macros_)));
        macros_.push_back({&node, innermost()});
        break;
      case Kind::kPrint: print(evaluate(parts[0])); break;
      default: fail(ErrorKind::kInput, "an expression stands in place of a statement");
    }
    return Flow::kOn;
  }

  void print(const Value& value) {
    budget_.spend_on(value);
    expect_room(out_.add(to_text(value)).size());
  }

  /// Its parts are the target, the items, a condition on those, the body, and what runs if there are none.
  Flow run_loop(const Node& node) {
    List items = items_of(evaluate(node.parts[1]));
    std::erase_if(items, [&](const Value& item) {
      return !in_scope(innermost(), [&] {
        assign(node.parts[0], item);
        return evaluate(node.parts[2]).is_true();
      });
    });
    if (items.empty()) return in_scope(innermost(), [&] { return run(node.parts[4]); });
    const int64_t count = std::ssize(items);
    for (int64_t i = 0; i < count; ++i) {
      // Making the loop's variable is most of a short round.
      budget_.spend(16);
      const Flow flow = in_scope(innermost(), [&] {
        scopes_.back().variables.set("loop", Dict{{"index", i + 1},
                                                  {"index0", i},
                                                  {"revindex", count - i},
                                                  {"revindex0", count - i - 1},
                                                  {"first", i == 0},
                                                  {"last", i + 1 == count},
                                                  {"length", count},
                                                  {"previtem", i > 0 ? items[i - 1] : Value()},
                                                  {"nextitem", i + 1 < count ? items[i + 1] : Value()}});
        assign(node.parts[0], items[i]);
        return run(node.parts[3]);
      });
      if (flow == Flow::kBreak) break;
    }
    return Flow::kOn;
  }

  void assign(const Node& target, const Value& value) {
    if (target.kind == Kind::kName) return scopes_.back().variables.set(target.value, value);
    if (target.kind == Kind::kAttribute) {
      const Value holder = evaluate(target.parts[0]);
      if (!holder.is(Type::kNamespace)) fail(ErrorKind::kInput, "only a namespace's attributes can be set");
      return namespaces_[holder.handle()].set(target.value, value);
    }
    const List items = items_of(value);
    if (items.size() != target.parts.size())
      fail(ErrorKind::kInput, "{} values cannot be given to {} names", items.size(), target.parts.size());
    for (size_t i = 0; i < items.size(); ++i) assign(target.parts[i], items[i]);
  }

  Value look_up(const std::string& name) const {
    for (size_t scope = innermost();; scope = scopes_[scope].outer) {
      if (const Value* found = scopes_[scope].variables.find(name)) return *found;
      if (scope == 0) break;
    }
    const bool is_function = name == "namespace" || find_builtin(template_functions(), name) != nullptr;
    return is_function ? Value::handle(Type::kFunction, kOpaque) : Value();
  }

  /// Jinja tries both an attribute and an item, so a dict's methods show among its keys.
  Value member(const Node& node, const Value& holder, const Value& key) const {
    if (!holder.is_defined()) {
      const Node& source = node.parts[0];
      fail(ErrorKind::kInput, "it reads {} of {}, which is undefined", to_text(List{key}).text,
           source.value.is(Type::kText) ? "'" + source.value.text() + "'" : "an item");
    }
    if (holder.is(Type::kNamespace)) {
      const Value* found = namespaces_[holder.handle()].find_any(key);
      return found != nullptr ? *found : Value();
    }
    const Value item = item_of(holder, key);
    constexpr std::string_view kMethods[] = {"items", "keys", "values", "get", "copy"};
    const bool is_method =
        holder.is(Type::kDict) && key.is(Type::kText) && std::ranges::count(kMethods, key.text()) > 0;
    return is_method && (node.kind == Kind::kAttribute || !item.is_defined())
               ? Value::handle(Type::kFunction, kOpaque)
               : item;
  }

  template <class Body>
  Value capture(size_t outer, Body body) {
    MarkedText earlier = std::exchange(out_, {});
    in_scope(outer, body);
    return std::exchange(out_, std::move(earlier));
  }

  /// The parts before the body are its parameters, each with its default if it has one.
  Value call_macro(const Macro macro, const List& values, const Dict& keywords) {
    const std::span parameters(macro.node->parts.begin(), macro.node->parts.end() - 1);
    const auto is_parameter = [&](const Dict::Entry& entry) {
      return std::ranges::count(parameters, entry.first, &Node::value) > 0;
    };
    if (values.size() > parameters.size() || !std::ranges::all_of(keywords, is_parameter))
      fail(ErrorKind::kInput, "the macro '{}' does not take these arguments", macro.node->value.text());
    return capture(std::min(macro.scope, innermost()), [&] {
      for (size_t i = 0; i < parameters.size(); ++i) {
        const Value* named = keywords.find_any(parameters[i].value);
        const Value value = i < values.size()             ? values[i]
                            : named != nullptr            ? *named
                            : parameters[i].parts.empty() ? Value()
                                                          : evaluate(parameters[i].parts[0]);
        scopes_.back().variables.set(parameters[i].value, value);
      }
      return run(macro.node->parts.back());
    });
  }

  Value call(const Node& node) {
    List values;
    Dict keywords;
    for (const Node& part : node.parts) {
      if (part.kind != Kind::kKeyword || part.parts.empty()) {
        values.push_back(evaluate(part));
      } else if (const Value given = evaluate(part.parts[0]); part.value != "**") {
        keywords.set(part.value, given);
      } else {
        budget_.spend_on(given);
        for (const auto& [name, value] : given.dict("what follows **")) keywords.set(name.text(), value);
      }
    }
    line_ = node.line;
    if (node.builtin != nullptr) return node.builtin->call(std::move(values), keywords, budget_);
    const std::string& name = node.value.text();
    const Value callee = look_up(name);
    if (callee.is(Type::kFunction) && callee.handle() != kOpaque)
      return call_macro(macros_[callee.handle()], values, keywords);
    const Builtin* function = find_builtin(template_functions(), name == "namespace" ? "dict" : name);
    if (function == nullptr || !callee.is(Type::kFunction))
      fail(ErrorKind::kInput, "'{}' is no function", name);
    Value result = function->call(std::move(values), keywords, budget_);
    if (name != "namespace") return result;
    budget_.spend(16 * (1 + length_of(result)));
    namespaces_.push_back(result.dict());
    return Value::handle(Type::kNamespace, std::ssize(namespaces_) - 1);
  }

  Value collect(const Node& node) {
    List items;
    for (const Node& part : node.parts) items.push_back(evaluate(part));
    if (node.kind == Kind::kSlice) {
      budget_.spend(length_of(items[0]) / 4);
      return slice_of(items[0], items[1], items[2], items[3]);
    }
    if (node.kind != Kind::kDict)
      return {std::move(items), node.kind == Kind::kTuple ? Value::Flavour::kTuple : Value::Flavour::kPlain};
    Dict entries;
    for (size_t i = 0; i < items.size(); i += 2) {
      budget_.spend_on(items[i]);
      entries.set(items[i], items[i + 1]);
    }
    return entries;
  }

  /// From left to right.
  Value fold(const Node& node) {
    Value value = evaluate(node.parts[0]);
    if (node.parts.size() == 1 && node.builtin != nullptr) return node.builtin->call({value}, {}, budget_);
    for (size_t i = 1; i < node.parts.size(); ++i) {
      if (node.builtin == nullptr && value.is_true() == (node.kind == Kind::kOr)) break;
      const Value next = evaluate(node.parts[i]);
      value = node.builtin != nullptr ? node.builtin->call({value, next}, {}, budget_) : next;
    }
    return value;
  }

  Value evaluate(const Node& node) {
    const Visit visit(*this, node);
    const std::vector<Node>& parts = node.parts;
    switch (node.kind) {
      case Kind::kConstant: return node.value;
      case Kind::kName: return look_up(node.value.text());
      case Kind::kAttribute:
      case Kind::kItem: {
        const Value holder = evaluate(parts[0]);
        const Value key = node.kind == Kind::kItem ? evaluate(parts[1]) : node.value;
        budget_.spend_on(holder.is(Type::kText) ? holder : key);
        return member(node, holder, key);
      }
      case Kind::kSlice:
      case Kind::kList:
      case Kind::kTuple:
      case Kind::kDict: return collect(node);
      case Kind::kAnd:
      case Kind::kOr:
      case Kind::kOperator: return fold(node);
      case Kind::kChoice:
        if (evaluate(parts[0]).is_true()) return evaluate(parts[1]);
        return parts.size() > 2 ? evaluate(parts[2]) : Value();
      case Kind::kCapture: return capture(innermost(), [&] { return run_all(parts); });
      case Kind::kFilter:
      case Kind::kTest:
      case Kind::kMethod:
      case Kind::kCall: return call(node);
      default: fail(ErrorKind::kInput, "a statement stands in place of an expression");
    }
  }

  std::vector<Scope> scopes_;
  std::vector<Dict> namespaces_;
  std::vector<Macro> macros_;
  MarkedText out_;
  Budget budget_;
  int depth_ = 0;
  int64_t line_ = 0;
};

}  // namespace

void Budget::spend(int64_t steps) {
  spent_ += steps;
  if (spent_ > kMostSteps) fail(ErrorKind::kInput, "it takes more than {} steps", kMostSteps);
}

const Value& Arguments::operator[](size_t index) const {
  static const Value kUndefined{};
  return index < values.size() ? values[index] : kUndefined;
}

Value Builtin::call(List values, const Dict& keywords, Budget& budget) const {
  Arguments arguments{std::move(values), {}, budget};
  for (const auto& [name, value] : keywords) {
    const int64_t position = position_of(name.text());
    if (position < 0) {
      arguments.keywords.set(name, value);
      continue;
    }
    arguments.values.resize(std::max<size_t>(arguments.values.size(), position + 1));
    arguments.values[position] = value;
  }
  // Reading or making a text or a list costs its length. What reads deeper than that pays for itself.
  const auto pay_for = [&](const Value& value) {
    if (value.is(Type::kText)) budget.spend_on(value);
    if (value.is(Type::kList) || value.is(Type::kDict)) budget.spend(length_of(value) / 4);
  };
  std::ranges::for_each(arguments.values, pay_for);
  Value result = function(arguments);
  pay_for(result);
  if (result.is(Type::kText)) expect_room(result.text().size());
  return result;
}

MarkedText Template::render(const Dict& variables) const { return Evaluator(variables).render(root_); }

}  // namespace rushlight::text
