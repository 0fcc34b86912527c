#include "import/aten/common.h"

namespace rushlight::import::aten {
namespace {

Value per_channel(Value x, Value scale, Value shift) {
  if (scale) x = x * along(scale, 1, x.rank());
  return shift ? x + along(shift, 1, x.rank()) : x;
}

/// The mean and the reciprocal of the standard deviation. Only the `native_` forms give them, and they are
/// mostly dropped unused.
Values statistics(Value x, const Ints& axes, double epsilon) {
  const Value center = mean(x, axes, true);
  return {center, unary("rsqrt", mean(pow(x - center, 2), axes, true) + epsilon)};
}

Values batch_norm(Value x, Value weight, Value bias, Value center, Value variance, bool training,
                  double epsilon) {
  if (training && center) unsupported("{}", kInTraining);
  if (x.count() == 0) return {x, iota(0), iota(0)};
  const Values saved =
      training ? statistics(x, all_axes(x).without(1), epsilon).map([](Value y) { return flatten(y); })
               : Values{iota(0), iota(0)};
  Value scale = training ? saved[1] : unary("rsqrt", variance + epsilon);
  if (weight) scale = scale * weight;
  const Value shift = -(training ? saved[0] : center) * scale;
  return Values{per_channel(x, scale, bias ? shift + bias : shift)} + saved;
}

Values group_norm(Value x, const Size& groups, Value weight, Value bias, double epsilon) {
  const Value rows =
      reshape(x, {x.size(0), groups, floor_div(x.size(1), groups) * product(x.shape().from(2))});
  const Values saved = statistics(rows, {2}, epsilon).map([](Value y) { return pick(y, 2, 0); });
  return Values{per_channel(reshape(norm(rows, {}, {}, epsilon, true), x.shape()), weight, bias)} + saved;
}

Value norm_of_last(Value x, int64_t axes, Value weight, Value bias, double epsilon, bool centered) {
  return reshape(norm(flatten(x, -axes), weight ? flatten(weight) : weight, bias ? flatten(bias) : bias,
                      epsilon, centered),
                 x.shape());
}

}  // namespace

void define_norms(Table& t) {
  t.math(kBatchNorm,
         "batch_norm|native_batch_norm|_native_batch_norm_legit|_native_batch_norm_legit_functional|"
         "_native_batch_norm_legit_no_training|_batch_norm_no_update"
         "(self, weight, bias, running_mean=None, running_var=None, training=False, eps; momentum, "
         "cudnn_enabled)",
         batch_norm);
  t.math(kComposite,
         "instance_norm(self, weight, bias, running_mean, running_var, use_input_stats, eps; momentum, "
         "cudnn_enabled)",
         [](Value x, Value weight, Value bias, Value center, Value variance, bool own_statistics,
            double epsilon) {
           return center ? batch_norm(x, weight, bias, center, variance, own_statistics, epsilon)[0]
                         : group_norm(x, x.size(1), weight, bias, epsilon)[0];
         });
  t.math(kComposite,
         "group_norm|native_group_norm(self, num_groups|group, weight=None, bias=None, eps=1e-5; N, C, HxW, "
         "cudnn_enabled)",
         group_norm);
  t.math(
      kComposite,
      "layer_norm|native_layer_norm(self, normalized_shape, weight=None, bias=None, eps=1e-5; cudnn_enable)",
      [](Value x, const Shape& shape, Value weight, Value bias, double epsilon) {
        return Values{norm_of_last(x, shape.size(), weight, bias, epsilon, true)} +
               statistics(x, range(-shape.size(), 0), epsilon);
      });
  t.math(kComposite, "rms_norm|_fused_rms_norm(self, normalized_shape, weight=None, eps=None)",
         [](Value x, const Shape& shape, Value weight, std::optional<double> epsilon) {
           const double least = x.dtype() == DType::kFloat64 ? std::numeric_limits<double>::epsilon()
                                                             : std::numeric_limits<float>::epsilon();
           return norm_of_last(x, shape.size(), weight, {}, epsilon.value_or(least), false);
         });
  t.math("_weight_norm(v, g, dim=0)", [](Value v, Value g, int64_t dim) {
    return v * (g / vector_norm(v, 2, dim == -1 ? all_axes(v) : all_axes(v).without(dim), true));
  });
}

}  // namespace rushlight::import::aten
