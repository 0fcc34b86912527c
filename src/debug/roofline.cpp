#include "debug/profile.h"
#include "steps/all.h"
#include "steps/external.h"

namespace rushlight::debug {
namespace {

/// The elements that a broadcast repeats count once.
double bytes_of(const Tensor& x) {
  double bytes = size_of(x.dtype);
  for (int axis = 0; axis < x.rank; ++axis)
    bytes *= x.strides[axis] != 0 ? static_cast<double>(x.sizes[axis]) : 1;
  return bytes;
}

}  // namespace

Roofline roofline_of(const plan::Plan& plan, const plan::Kernel& step, const host::Sizes& sizes,
                     int64_t extent, const format::MachineLimits& limits) {
  const std::string_view name = format::text_of(step.name());
  const steps::Definition* definition =
      name.starts_with(steps::Custom::kStep.name) ? &steps::Custom::kStep : steps::find_step(name);
  if (definition == nullptr || step.outputs()->size() == 0 || step.inputs()->size() > steps::kMostInputs)
    return {};
  const std::optional<Tensor> result = sizes.tensor_of(*plan.views()->Get(step.outputs()->Get(0)));
  if (!result) return {};
  steps::Shapes shapes{.result = *result, .extent = extent};
  for (uint32_t i = 0; i < step.inputs()->size(); ++i) {
    const int32_t view = step.inputs()->Get(i);
    const std::optional<Tensor> x = view >= 0 ? sizes.tensor_of(*plan.views()->Get(view)) : Tensor();
    if (!x) return {};
    shapes.inputs[i] = *x;
  }

  // Recordings of the first release have no extents.
  if (definition == &steps::CachedAttention::kStep && extent == 0) return {};
  const steps::Cost cost = definition->cost != nullptr ? definition->cost(shapes) : steps::Cost();
  double bytes = cost.writes * bytes_of(shapes.result);
  double constant_bytes = 0;
  for (uint32_t i = 0; i < step.inputs()->size(); ++i) {
    const int32_t view = step.inputs()->Get(i);
    if (view < 0) continue;
    const double read = cost.reads[i] * bytes_of(shapes[i]);
    bytes += read;
    if (format::buffer_of(plan, view).region() == plan::Region::Constant) constant_bytes += read;
  }
  Roofline roofline{
      .multiply_adds = cost.multiply_adds, .bytes = bytes, .is_in_integers = cost.is_in_integers};
  if (limits.float_operations <= 0) return roofline;
  const double peak = cost.is_in_integers ? limits.integer_operations : limits.float_operations;
  const std::pair<double, std::string_view> bounds[] = {
      {2 * cost.multiply_adds / peak, "arithmetic"},
      {(bytes - constant_bytes) / limits.cache_bytes, "cache"},
      {constant_bytes / limits.memory_bytes, "memory"}};
  std::tie(roofline.seconds, roofline.bound) =
      *std::ranges::max_element(bounds, {}, [](const auto& each) { return each.first; });
  return roofline;
}

}  // namespace rushlight::debug
