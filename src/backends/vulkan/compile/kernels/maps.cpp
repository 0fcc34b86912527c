// Kernels that make each element on its own: elementwise functions, copies and look-ups.

#include "backends/vulkan/compile/kernels/families.h"
#include "backends/vulkan/compile/kernels/functions.h"
#include "backends/vulkan/compile/kernels/walk.h"
#include "backends/vulkan/compile/kernels/weights.h"

namespace rushlight::vulkan {
namespace {

using ir::range;
using Stop = Walk::Stop;

/// The first operand is the result. `body` gives its elements at one stop.
void map(Kernel& kernel, List<Accessor>& operands, FunctionRef<Scalars(const Stop&)> body) {
  const Walk walk(operands, memory_order(operands[0]));
  kernel.for_each(walk.stops, [&](Scalar number) {
    const Stop stop = walk.stop(number);
    stop.store(operands[0], body(stop));
  });
}

Scalar function_of(Kernel& kernel, const List<Accessor>& inputs, const Scalars& x) {
  using namespace steps;  // NOLINT(google-build-using-namespace)
  const std::string& kind = kernel.get(WithKind::kKind);
  if (kernel.is<Copy>()) return x[0];
  if (kernel.is<Unary>())
    return unary_function(kind, to_float(x[0]), kernel.get(Unary::kAlpha), kernel.get(Unary::kBeta));
  if (kernel.is<Binary>())
    return binary_function(kernel, kind, x[0], x[1], kernel.step.outputs[0].dtype != DType::kInt64);
  if (kernel.is<Select>()) return where(equal(x[0], 0), x[2], x[1]);
  if (kernel.is<Dequantize>()) return to_float(x[0] - x[2]) * x[1];
  if (kernel.is<Quantize>()) {
    // A scale that is chosen at run time carries a NaN on, but a fixed one would turn it into a number.
    if (inputs[Conversion::kScale].is_constant()) kernel.fail_if(is_nan(x[0]), Fault::kNan);
    return quantized(kernel, x[0], 1 / x[1], x[2]);
  }
  if (kernel.is<WrapIndex>()) {
    const Scalar size = kernel.step.attributes.size(WrapIndex::kSize);
    const Scalar index = kernel.get(WrapIndex::kOnlyCheck) ? x[0] : where(x[0] < 0, x[0] + size, x[0]);
    kernel.fail_if(!is_below(index, size), Fault::kIndex, x[0], size);
    return where(is_below(index, size), index, 0);
  }
  return run_stages(kernel, x);
}

/// `x` as a walk over `shape` should see it, where an index moves along `axis`.
Accessor indexed(const Accessor& x, int64_t axis, const Shape& shape) {
  return x.viewed(shape, x.strides.with(axis, 0), x.strides[axis]);
}

/// The elements of an `indexed` tensor. Neighbours that have one index are read together.
Scalars load_indexed(const Stop& stop, const Accessor& x, const Accessor& index, const Scalars& starts) {
  if (index.strides[stop.walk.axis] == 0) return stop.load(x, starts[0]);
  return range(0, starts.size()).map([&](int64_t lane) {
    return x.load(stop.place(x, lane) + starts[lane]);
  });
}

/// Where the indices lead along an axis of `x`. They are checked.
Scalars starts_in(Kernel& kernel, const Accessor& x, int64_t axis, const Scalars& indices) {
  Scalars starts;
  for (int64_t lane = 0; lane < indices.size(); ++lane) {
    const bool repeats = lane > 0 && indices[lane].id == indices[0].id;
    starts.push_back(repeats ? starts[0]
                             : kernel.checked_index(indices[lane], x.shape[axis]) * x.strides[axis]);
  }
  return starts;
}

}  // namespace

void write_elementwise(Kernel& kernel) {
  List<Accessor> operands = List<Accessor>{kernel.output()} + kernel.inputs();
  map(kernel, operands, [&](const Stop& stop) {
    const List<Accessor> inputs = operands.from(1);
    const List<Scalars> loaded = inputs.map([&](const Accessor& x) { return stop.load(x); });
    return range(0, stop.walk.width).map([&](int64_t lane) {
      return function_of(kernel, inputs, loaded.map([&](const Scalars& each) { return each[lane]; }));
    });
  });
}

void write_iota(Kernel& kernel) {
  List<Accessor> operands{kernel.output()};
  const ir::Attributes& all = kernel.step.attributes;
  map(kernel, operands, [&](const Stop& stop) {
    return range(0, stop.walk.width).map([&](int64_t lane) {
      const Scalar moved = binary_function(kernel, "mul", stop.first + lane, all.size(steps::Iota::kStride));
      return binary_function(kernel, "add", moved, all.size(steps::Iota::kStart));
    });
  });
}

void write_gather(Kernel& kernel) {
  const Accessor x = kernel.input(steps::Gather::kX);
  const Accessor index = kernel.input(steps::Gather::kIndex);
  const int64_t axis = kernel.get(steps::Gather::kAxis);
  List<Accessor> operands{kernel.output(), index, indexed(x, axis, index.shape)};
  map(kernel, operands, [&](const Stop& stop) {
    return load_indexed(stop, operands[2], operands[1], starts_in(kernel, x, axis, stop.load(operands[1])));
  });
}

// The result holds the base already. An invocation goes along the axis in order, so that a later value wins.
void write_scatter(Kernel& kernel) {
  const Accessor out = kernel.output();
  const Accessor index = kernel.input(steps::Scatter::kIndex);
  const int64_t axis = kernel.get(steps::Scatter::kAxis);
  const std::string& kind = kernel.get(steps::Scatter::kKind);
  List<Accessor> operands{indexed(out, axis, index.shape), index, kernel.input(steps::Scatter::kValues)};
  const Ints others =
      memory_order(out).filter([&](int64_t each) { return each != axis && index.shape[each] != 1; });
  const Walk walk(operands, others, others.empty() || index.strides[others[-1]] == 0 ? kLanes : 1);
  kernel.for_each(walk.stops, [&](Scalar number) {
    const Stop stop = walk.stop(number);
    loop(index.shape[axis], [&](Scalar i) {
      const auto load = [&](const Accessor& x) { return stop.load(x, i * x.strides[axis]); };
      const Scalar start = starts_in(kernel, out, axis, load(operands[1]))[0];
      Scalars values = load(operands[2]);
      const Scalars present = kind.empty() ? Scalars() : stop.load(operands[0], start);
      for (int64_t lane = 0; lane < present.size(); ++lane)
        values[lane] = binary_function(kernel, kind, present[lane], values[lane], out.dtype != DType::kInt64);
      stop.store(operands[0], values, start);
    });
  });
}

void write_resample(Kernel& kernel) {
  const Accessor out = kernel.output();
  const Accessor x = kernel.input(steps::Resample::kX);
  const Accessor index = kernel.input(steps::Resample::kIndex);
  const Accessor weights = kernel.input(steps::Resample::kWeights);
  const int64_t axis = kernel.get(steps::Resample::kAxis);
  const auto spread = [&](const Accessor& table) {
    return table.viewed(out.shape, Shape(out.shape.size(), 0).with(axis, table.strides[0]), table.strides[1]);
  };
  List<Accessor> operands{out, spread(index), spread(weights), indexed(x, axis, out.shape)};
  constexpr int64_t kCubicTaps = 4;
  map(kernel, operands, [&](const Stop& stop) {
    const Variables sums = variables(stop.walk.width, 0.0);
    const auto add_tap = [&](Scalar tap) {
      const Scalars starts = starts_in(kernel, x, axis, stop.load(operands[1], tap * index.strides[1]));
      const Scalars factors = stop.load(operands[2], tap * weights.strides[1]);
      const Scalars values = load_indexed(stop, operands[3], operands[1], starts);
      for (int64_t lane = 0; lane < sums.size(); ++lane) sums[lane].add(values[lane] * factors[lane]);
    };
    loop(index.shape[1], add_tap, kCubicTaps);
    return values_of(sums);
  });
}

void write_look_up(Kernel& kernel) {
  const Accessor table = kernel.input(steps::LookUp::kTable);
  List<Accessor> operands{kernel.output(), kernel.input(steps::LookUp::kX)};
  map(kernel, operands, [&](const Stop& stop) {
    return stop.load(operands[1]).map([&](Scalar byte) {
      return table.load((byte & UINT8_MAX) * table.strides[0]);
    });
  });
}

void write_block_rows(Kernel& kernel) {
  const Accessor out = kernel.output();
  const Accessor index = kernel.input(steps::BlockRows::kIndex);
  const Weights weights(kernel, kernel.input(steps::BlockRows::kWeight),
                        {.depth = out.shape[-1], .columns = kernel.get(steps::BlockRows::kCount)});
  kernel.for_each(index.shape[0] * weights.units, [&](Scalar number) {
    const Scalar row = number / weights.units;
    const Scalar unit = number % weights.units;
    const Scalar column =
        kernel.checked_index(index.load(row * index.strides[0]), kernel.get(steps::BlockRows::kCount));
    out.store(row * out.strides[0], -1, unit * weights.unit_depth,
              range(0, weights.unit_depth).map([&](int64_t i) {
                return weights.load({.first = column}, unit, i)[0];
              }));
  });
}

}  // namespace rushlight::vulkan
