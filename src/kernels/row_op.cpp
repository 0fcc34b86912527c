#include "kernels/row_op.h"

#include "base/dtype.h"

namespace rushlight::kernels {

Status RowOp::bind(std::span<const RowKind> kinds, std::string_view kind, DType dtype,
                   const Binding& binding) {
  compute_ = compute_type(dtype);
  const auto found = std::ranges::find(kinds, kind, &RowKind::name);
  if (found != kinds.end() && dtype != DType::kComplex64) {
    function_ = compute_ == DType::kFloat32   ? found->float32
                : compute_ == DType::kFloat64 ? found->float64
                                              : found->int64;
  }
  RL_REQUIRE(function_ != nullptr, kUnsupported, "there is no '{}' for {}", kind, dtype);
  if (const RowFunction faster = binding.microkernels.function(micro::elementwise(kind), {compute_})) {
    function_ = faster;
    takes_rows_ = true;
  }
  return {};
}

void RowOp::bind_parameters(Binding& binding) {
  alpha_ = binding.get(steps::Unary::kAlpha);
  beta_ = binding.get(steps::Unary::kBeta);
}

Status RowOp::bind_unary(Binding& binding, std::string_view kind, DType dtype) {
  bind_parameters(binding);
  return bind(unary_kinds(), kind, dtype, binding);
}

Status RowOp::bind_binary(const Binding& binding, std::string_view kind, DType dtype) {
  return bind(binary_kinds(), kind, dtype, binding);
}

bool RowOp::apply(StridedSpan a, StridedSpan b, StridedSpan out, int64_t count) const {
  const auto is_plain = [&](const StridedSpan& span) { return this->is_plain(span, count); };
  if (is_plain(a) && is_plain(b) && is_plain(out)) return apply_to_arrays(a.data, b.data, out.data, count);

  alignas(kAlignment) std::byte buffers[3][kChunk * sizeof(double)];
  bool ok = true;
  for (int64_t done = 0; done < count; done += kChunk) {
    const int64_t length = std::min(kChunk, count - done);
    const auto load = [&](const StridedSpan& span, std::byte* buffer) -> const void* {
      if (is_plain(span)) return span.data != nullptr ? span.skip(done).data : nullptr;
      if (done == 0 || span.stride != 0) copy_span(span.skip(done), StridedSpan(buffer, compute_), length);
      return buffer;
    };
    void* result = is_plain(out) ? out.skip(done).data : buffers[2];
    ok = function_({load(a, buffers[0]), load(b, buffers[1]), result, length, alpha_, beta_}) && ok;
    if (!is_plain(out)) copy_span(StridedSpan(result, compute_), out.skip(done), length);
  }
  return ok;
}

bool RowOp::apply(StridedSpan a, StridedSpan b, StridedSpan out, int64_t count, const Rows& rows) const {
  if (takes_rows_ && is_plain(a, count) && is_plain(b, count) && is_plain(out, count))
    return function_({a.data, b.data, out.data, count, alpha_, beta_, rows.count, rows.a_stride,
                      rows.b_stride, rows.out_stride});
  bool ok = true;
  for (int64_t row = 0; row < rows.count; ++row)
    ok = apply(a.at(row * rows.a_stride), b.at(row * rows.b_stride), out.at(row * rows.out_stride), count) &&
         ok;
  return ok;
}

Status Activation::bind(Binding& binding, DType dtype, bool clamps_in_registers) {
  const std::string_view kind = binding.get(steps::Layer::kActivation);
  if (kind.empty()) return {};
  RL_TRY(rest.bind_unary(binding, kind, dtype));
  if (clamps_in_registers && kind == "clamp") {
    low = static_cast<float>(rest.alpha());
    high = static_cast<float>(rest.beta());
    rest = {};
  }
  return {};
}

void Activation::finish(StridedSpan out, int64_t rows, int64_t columns, int64_t row_stride) const {
  if (!rest.bound()) return;
  if (row_stride == columns * out.stride) return rest.apply(out, out, rows * columns);
  rest.apply(out, StridedSpan(), out, columns, {rows, row_stride, 0, row_stride});
}

}  // namespace rushlight::kernels
