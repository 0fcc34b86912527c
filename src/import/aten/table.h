#pragma once

// The ATen operators, each as a composition of primitives.

#include <functional>
#include <optional>

#include "import/number.h"
#include "ir/ops.h"

namespace rushlight::import::aten {

// The definitions read best without prefixes.
using namespace ir;  // NOLINT(google-build-using-namespace)
using enum Sharing;

/// One argument of a call. With nothing set, it is None.
struct Argument {
  Value tensor;
  std::optional<Number> number;
  std::optional<std::string> text;
  std::optional<List<Argument>> items;
  std::optional<std::pair<double, double>> complex;

  bool is_none() const { return !tensor && !number && !text && !items && !complex; }
};

using NamedArguments = List<std::pair<std::string, Argument>>;

/// What a definition may know beside its arguments, by taking this as its last parameter.
struct Call {
  /// Without namespace, overload, or the ending of an in-place or copying form.
  std::string_view name;
  /// The type and shape that PyTorch recorded for the first result.
  DType dtype;
  std::function<Shape()> shape;
  int64_t result_count;
  bool is_in_place = false;
};

enum class Kind : uint8_t {
  kView,        ///< The results share the memory of the first argument.
  kViewOrCopy,  ///< They do if the recorded strides allow it.
  kExact,
  kMath,  ///< 16-bit floats are widened first, so that the result is rounded once, as in PyTorch.
};

struct Definition {
  struct Parameter {
    std::vector<std::string_view> names;
    std::optional<Argument> otherwise;
  };

  std::string_view name;
  Kind kind;
  Sharing sharing;
  List<Parameter> parameters;
  std::vector<std::string_view> ignored;
  void (*function)();
  Values (*invoke)(void (*function)(), const List<Argument>&, const Call&);
};

// A definition's parameters may have these types. None is a null `Value`, or an empty list or text.
void load(const Argument& from, Value& to);
void load(const Argument& from, Size& to);
void load(const Argument& from, int64_t& to);
void load(const Argument& from, bool& to);
void load(const Argument& from, double& to);
void load(const Argument& from, std::string_view& to);
inline void load(const Argument& from, Argument& to) { to = from; }

template <class T>
void load(const Argument& from, List<T>& to) {
  if (from.is_none()) return;
  for (const Argument& item : from.items.value_or(List<Argument>{from})) load(item, to.emplace_back());
}

template <class T>
void load(const Argument& from, std::optional<T>& to) {
  if (!from.is_none()) load(from, to.emplace());
}

/// A call's definition, and how the form that was called differs from it.
struct Match {
  const Definition* definition;
  Kind kind;
  /// The argument that the result is written to, or empty.
  std::string destination;

  /// Where `autocast` is set, float32 tensors are first rounded to the type of the result.
  Values lower(const NamedArguments& arguments, Call call, bool autocast) const;
};

class Table {
 public:
  static const Table& get();

  /// `op` is like "aten.add_.Tensor". Overloads are told apart by the names of their arguments.
  std::optional<Match> find(std::string_view op, const List<std::string>& argument_names) const;

  Sharing sharing_of(std::string_view op, const List<std::string>& argument_names) const;

  /// By family, the names of the operators.
  const std::map<std::string_view, List<std::string_view>>& families() const { return families_; }

  // A signature is like "add|sub(self, other|tensor, alpha=1; ignored, too)". Its parameters, with their
  // other names and their defaults, are those of `lower`, which gives a value, several or none.
  // Without a sharing class, a view counts as rearranging, and anything else is never quantized.
  // clang-format off
  template <class F> void view(Sharing as, std::string_view signature, F lower) { add(Kind::kView, as, signature, +lower); }
  template <class F> void view_or_copy(Sharing as, std::string_view signature, F lower) { add(Kind::kViewOrCopy, as, signature, +lower); }
  template <class F> void exact(Sharing as, std::string_view signature, F lower) { add(Kind::kExact, as, signature, +lower); }
  template <class F> void math(Sharing as, std::string_view signature, F lower) { add(Kind::kMath, as, signature, +lower); }
  template <class F> void view(std::string_view signature, F lower) { view(kRearrange, signature, lower); }
  template <class F> void exact(std::string_view signature, F lower) { exact(kNone, signature, lower); }
  template <class F> void math(std::string_view signature, F lower) { math(kNone, signature, lower); }
  // clang-format on

 private:
  Table();

  template <class T>
  static T parameter(const List<Argument>& arguments, int64_t index, const Call& call) {
    if constexpr (std::is_same_v<T, Call>) {
      return call;
    } else {
      T loaded{};
      load(arguments[index], loaded);
      return loaded;
    }
  }

  template <class Result, class... Parameters, size_t... kIndex>
  static Values call_with(Result (*lower)(Parameters...), [[maybe_unused]] const List<Argument>& arguments,
                          [[maybe_unused]] const Call& call, std::index_sequence<kIndex...> /*indices*/) {
    if constexpr (std::is_void_v<Result>) {
      lower(parameter<std::decay_t<Parameters>>(arguments, kIndex, call)...);
      return {};
    } else {
      return Values{lower(parameter<std::decay_t<Parameters>>(arguments, kIndex, call)...)};
    }
  }

  // There is one instance for each type of function, and not for each operator.
  template <class Result, class... Parameters>
  void add(Kind kind, Sharing sharing, std::string_view signature, Result (*lower)(Parameters...)) {
    const auto invoke = [](void (*erased)(), const List<Argument>& arguments, const Call& call) {
      return call_with(reinterpret_cast<decltype(lower)>(erased), arguments, call,
                       std::index_sequence_for<Parameters...>());
    };
    add(kind, sharing, signature, (0 + ... + int{!std::is_same_v<std::decay_t<Parameters>, Call>}),
        reinterpret_cast<void (*)()>(lower), invoke);
  }

  void add(Kind kind, Sharing sharing, std::string_view signature, int parameter_count, void (*function)(),
           decltype(Definition::invoke) invoke);
  const Definition* find_overload(std::string_view name, const List<std::string>& argument_names) const;

  std::multimap<std::string_view, Definition> definitions_;
  std::map<std::string_view, List<std::string_view>> families_;
  std::string_view family_;
};

// One file each.
void define_activations(Table& t);
void define_arithmetic(Table& t);
void define_assertions(Table& t);
void define_attention(Table& t);
void define_convolutions(Table& t);
void define_creation(Table& t);
void define_histograms(Table& t);
void define_indexing(Table& t);
void define_linear_algebra(Table& t);
void define_norms(Table& t);
void define_ordering(Table& t);
void define_polynomials(Table& t);
void define_products(Table& t);
void define_quantization(Table& t);
void define_random(Table& t);
void define_rearranging(Table& t);
void define_recurrence(Table& t);
void define_reductions(Table& t);
void define_regions(Table& t);
void define_sampling(Table& t);
void define_special(Table& t);
void define_spectra(Table& t);
void define_views(Table& t);

}  // namespace rushlight::import::aten
