#pragma once

#include <type_traits>

namespace rushlight {

template <class Signature>
class FunctionRef;

/// A borrowed callable. Unlike `std::function` it never allocates, and must not outlive its target.
template <class Result, class... Arguments>
class FunctionRef<Result(Arguments...)> {
 public:
  template <class F>
  requires(!std::is_same_v<F, FunctionRef> && std::is_invocable_r_v<Result, const F&, Arguments...>)
      FunctionRef(const F& target)  // NOLINT(google-explicit-constructor)
      : target_(&target), call_([](const void* erased, Arguments... arguments) -> Result {
          return (*static_cast<const F*>(erased))(arguments...);
        }) {}

  Result operator()(Arguments... arguments) const { return call_(target_, arguments...); }

 private:
  const void* target_;
  Result (*call_)(const void*, Arguments...);
};

}  // namespace rushlight
