#include "debug/work.h"

#include "base/dtype.h"
#include "kernels/tuned.h"

namespace rushlight::debug {
namespace {

/// Those that a broadcast repeats count once.
double elements(const Tensor& x) {
  double count = 1;
  for (int axis = 0; axis < x.rank; ++axis)
    count *= x.strides[axis] != 0 ? static_cast<double>(x.sizes[axis]) : 1;
  return count;
}

/// It is 1 for an axis that the tensor lacks. A negative one counts from the end.
double length(const Tensor& x, int axis) {
  axis += axis < 0 ? x.rank : 0;
  return 0 <= axis && axis < x.rank ? static_cast<double>(std::max<int64_t>(x.sizes[axis], 1)) : 1;
}

/// As many as the definition has, so Winograd's method can beat them. An absent input has no axes.
double products(std::string_view kernel, std::vector<Tensor> inputs, const Tensor& out) {
  constexpr size_t kProjection = 5;
  inputs.resize(std::max(inputs.size(), kProjection + 1));
  const Tensor& x = inputs[0];
  const Tensor& weight = inputs[1];
  const auto pixels = [](const Tensor& image) { return elements(image) / length(image, 1); };
  if (kernel.ends_with("matmul")) return elements(out) * length(x, -1);
  if (kernel == "attention") return (elements(x) + elements(out)) * length(weight, -2);
  if (kernel == "expanded_conv") {
    const double projection = inputs[kProjection].rank > 0 ? elements(inputs[kProjection]) : 0;
    // A first layer with a window is taken to be a stem, which has the stride.
    return pixels(length(weight, 2) * length(weight, 3) == 1 ? x : out) * elements(weight) +
           pixels(out) * (elements(inputs[3]) + projection);
  }
  // Packed weights are padded to whole panels.
  const double filters = length(weight, 0) * (weight.rank > x.rank ? length(weight, 1) * kernels::kPanel : 1);
  return kernel.ends_with("conv") ? elements(out) * elements(weight) / filters : 0;
}

}  // namespace

Roofline roofline_of(const plan::Plan& plan, const plan::Kernel& step, const Sizes& sizes,
                     const format::MachineLimits& limits) {
  const std::string_view kernel = format::text_of(step.name());
  if (limits.float_operations <= 0 || step.outputs()->size() == 0 || kernel == format::kDelegateStep)
    return {};
  const std::optional<Tensor> out = sizes.tensor_of(*plan.views()->Get(step.outputs()->Get(0)));
  if (!out) return {};
  std::vector<Tensor> inputs;
  double changing_bytes = elements(*out) * size_of(out->dtype);
  double constant_bytes = 0;
  for (const int32_t view : *step.inputs()) {
    const std::optional<Tensor> x = view >= 0 ? sizes.tensor_of(*plan.views()->Get(view)) : Tensor();
    if (!x) return {};
    inputs.push_back(*x);
    if (view < 0) continue;
    // A gather reads only what it gives.
    const double count = kernel.ends_with("gather") ? std::min(elements(*x), elements(*out)) : elements(*x);
    (format::buffer_of(plan, view).region() == plan::Region::Constant ? constant_bytes : changing_bytes) +=
        count * size_of(x->dtype);
  }
  const bool is_integer = inputs.size() > 1 && !is_float(inputs[1].dtype);
  const double peak = is_integer ? limits.integer_operations : limits.float_operations;
  const Roofline floors[] = {Roofline{2 * products(kernel, inputs, *out) / peak, "arithmetic"},
                             Roofline{changing_bytes / limits.cache_bytes, "cache"},
                             Roofline{constant_bytes / limits.memory_bytes, "memory"}};
  return *std::ranges::max_element(floors, {}, &Roofline::seconds);
}

}  // namespace rushlight::debug
