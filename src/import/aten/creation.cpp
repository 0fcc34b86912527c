#include "import/aten/common.h"

namespace rushlight::import::aten {
namespace {

/// An `empty` tensor holds zeros, so that no run depends on what was in memory before.
Value filler(const Call& call) { return call.name.find("ones") != std::string_view::npos ? 1 : 0; }

Value arange(const Argument& start, const Argument& end, const Argument& step, const Call& call) {
  const Number first = start.number.value_or(Number());
  const Number gap = step.number.value_or(Number());
  const auto is_integer = [](const Argument& x) { return x.number && x.number->kind != Number::Kind::kReal; };
  if (is_integer(start) && is_integer(end) && is_integer(step))
    return iota(max(-floor_div(first.size - end.number->size, gap.size), 0), first.size, gap.size);
  const DType exact = is_float(call.dtype) ? DType::kFloat64 : DType::kInt64;
  return iota(call.shape()[0]) * reshape(convert(gap.value(), exact), {1}) + convert(first.value(), exact);
}

}  // namespace

/// Each half counts from its own end, so that both ends are exact.
Value linspace(Value start, Value end, const Size& steps, DType dtype) {
  const DType working = dtype == DType::kFloat32 ? dtype : DType::kFloat64;
  start = convert(convert(start, dtype), working);
  end = convert(convert(end, dtype), working);
  const Value step = (end - start) / max(steps - 1, 1);
  const Value i = iota(steps);
  return where(i < max(floor_div(steps, 2), 1), start + step * i, end - step * (steps - 1 - i));
}

void define_creation(Table& t) {
  t.exact(
      "zeros|ones|empty|empty_strided|empty_permuted|new_zeros|new_ones|new_empty|new_empty_strided(size; "
      "self, stride, physical_layout)",
      [](const Shape& shape, const Call& call) { return full(shape, filler(call), call.dtype); });
  t.exact("zeros_like|ones_like|empty_like|zero(self)",
          [](Value x, const Call& call) { return full(x.shape(), filler(call), call.dtype); });
  t.exact("full|new_full(size, fill_value; self)",
          [](const Shape& shape, Value value, const Call& call) { return full(shape, value, call.dtype); });
  t.exact("full_like|fill(self, fill_value|value)",
          [](Value x, Value value, const Call& call) { return full(x.shape(), value, call.dtype); });
  t.exact("scalar_tensor(s)", [](Value number) { return number; });
  t.exact("rushlight.literal(bytes, size)", [](const Ints& bytes, const Shape& shape, const Call& call) {
    return constant(List<uint8_t>(bytes.begin(), bytes.end()), call.dtype, shape);
  });
  t.exact("arange(start=0, end, step=1)", arange);
  t.exact("linspace(start, end, steps)", [](Value start, Value end, const Size& steps, const Call& call) {
    return linspace(start, end, steps, call.dtype);
  });
  t.exact("logspace(start, end, steps, base=10)", [](Value start, Value end, const Size& steps, Value base,
                                                     const Call& call) {
    return binary("pow", base,
                  linspace(convert(start, call.dtype), convert(end, call.dtype), steps, DType::kFloat64));
  });
  t.exact("eye(n, m=None)", [](const Size& rows, const std::optional<Size>& columns) {
    return equal(unsqueeze(iota(rows), 1), iota(columns.value_or(rows)));
  });

  // The caller converts each result to its recorded type.
  t.view_or_copy(kPassThrough, "to|type_as|contiguous(self; other, copy)", [](Value x) { return x; });
  t.exact(kPassThrough, "clone|_to_copy|prims.convert_element_type(self|a)", [](Value x) { return x; });
  t.exact(kJoin, "copy(self, src)",
          [](Value x, Value source) { return expand(convert(source, x.dtype()), x.shape()); });
}

}  // namespace rushlight::import::aten
