// A fused program of elementwise functions becomes straight code.

#include "backends/vulkan/compile/kernels/functions.h"
#include "steps/integer.h"

namespace rushlight::vulkan {

using steps::FusedElementwise;

Scalar quantized(Kernel& kernel, Scalar x, Scalar inverse_scale, Scalar zero_point) {
  const Scalar level = unary_function("round", x * inverse_scale) + zero_point;
  return least(greatest(level, static_cast<double>(kernel.get(steps::WithLevels::kLow))),
               static_cast<double>(kernel.get(steps::WithLevels::kHigh)));
}

Scalar run_stages(Kernel& kernel, Scalars operands) {
  const ir::Attributes& all = kernel.step.attributes;
  const std::string& named = all.get(FusedElementwise::kComputeType);
  if (named == "float64") unsupported("the GPU has no float64");
  const DType compute = named.empty() ? DType::kFloat32 : DType::kInt64;
  const DType out = kernel.step.outputs[0].dtype;
  const bool is_narrow = category_of(out) == Category::kInteger && out != DType::kInt64;
  for (Scalar& x : operands) x = kernel.convert(x, compute);

  Scalars results;
  const int64_t count = all.get(FusedElementwise::kStages);
  for (int64_t number = 0; number < count; ++number) {
    const auto get = [&]<class T>(steps::Key<T> key) {
      const std::string name = fmt::format("{}_{}", number, key.name);
      return all.get(steps::Key<T>{name});
    };
    const Scalars x =
        get(FusedElementwise::kOperands).map([&](int64_t i) { return i < 0 ? results[i] : operands[i]; });
    const std::string kind = get(steps::Unary::kKind);
    const double alpha = get(steps::Unary::kAlpha);
    if (x.empty()) {
      results.push_back(is_float(compute) ? Scalar(alpha) : Scalar(Size(static_cast<int64_t>(alpha))));
    } else if (x.size() == 1) {
      results.push_back(unary_function(kind, x[0], alpha, get(steps::Unary::kBeta)));
    } else if (x.size() == 2) {
      results.push_back(binary_function(kernel, kind, x[0], x[1], is_narrow && number + 1 == count));
    } else {
      results.push_back(where(equal(x[0], 0), x[2], x[1]));
    }
  }
  const Scalar last = count > 0 ? results[-1] : operands[0];
  if (!all.has(FusedElementwise::kScale)) return last;
  kernel.fail_if(is_nan(last), Fault::kNan);
  return quantized(kernel, last, 1 / static_cast<float>(all.get(FusedElementwise::kScale)),
                   all.get(FusedElementwise::kZeroPoint));
}

void finish_layer(Kernel& kernel, const Accessor& out, const List<Accessor>& sides,
                  FunctionRef<Scalar(const Accessor&)> base_in, int64_t axis, Scalar first, Scalars values,
                  Scalar is_wanted) {
  const List<Scalars> beside =
      sides.map([&](const Accessor& side) { return side.load(base_in(side), axis, first, values.size()); });
  const Scalar base = base_in(out);
  when(is_wanted, [&] {
    for (int64_t i = 0; i < values.size(); ++i)
      values[i] =
          run_stages(kernel, Scalars{values[i]} + beside.map([&](const Scalars& each) { return each[i]; }));
    out.store(base, axis, first, values);
  });
}

}  // namespace rushlight::vulkan
