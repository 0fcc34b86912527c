#include "import/pte/delegates.h"
#include "import/pte/xnnpack_tensors.h"
#include "ir/strides.h"

namespace rushlight::import::pte {
namespace {

using ir::Shape;
using Operation = xnnpack::Operation;

// Flags.
constexpr uint32_t kTransposed = 1;
constexpr uint32_t kSamePadding = 4;
constexpr uint32_t kAlignCorners = 8;

Value channels_first(Value x) { return permuted(x, {0, 3, 1, 2}); }
Value channels_last(Value x) { return permuted(x, {0, 2, 3, 1}); }

/// The order of the permute that made `x`, or the plain one.
ir::Ints last_permutation(Value x) {
  return x.node().is(ir::kPermute) ? x.node().get(ir::kPermutation) : all_axes(x);
}

template <class Described>
ir::Window window_of(const Described& op) {
  if ((op.flags() & kSamePadding) != 0) unsupported("it has TensorFlow's padding");
  if (op.stride_y() == 0 || op.stride_x() == 0) malformed("a stride is 0");
  return {{op.stride_y(), op.stride_x()},
          {std::max(op.dilation_y(), 1U), std::max(op.dilation_x(), 1U)},
          {op.top(), op.left()},
          {op.bottom(), op.right()}};
}

/// Lowers one node of XNNPACK's.
class Lowering {
 public:
  /// The id of the output tensor, and its floats.
  using Result = std::pair<int64_t, Value>;

  Lowering(XnnpackTensors& tensors, const xnnpack::Node& node)
      : tensors_(tensors), node_(node), kind_(node.operation_type()), name_(EnumNameOperation(kind_)) {}

  Result run() {
    using enum xnnpack::Operation;
    switch (kind_) {
      case add:
      case sub:
      case mul:
      case div:
      case min:
      case max:
      case prelu:
      case matmul: return lower_as<xnnpack::Binary>();
      case convolution:
      case depthwise:
      case transposed_convolution: return lower_as<xnnpack::Convolution>();
      case concat2:
      case concat3:
      case concat4:
      case concat5: return lower_as<xnnpack::Concat>();
      case mean_pool:
      case max_pool: return lower_as<xnnpack::Pooling>();
      case leaky_relu:
      case elu: return lower_as<xnnpack::WithParameter>();
      case transpose:
      case reshape: return lower_as<xnnpack::Rearranging>();
      case linear: return lower_as<xnnpack::Linear>();
      case slice: return lower_as<xnnpack::Slice>();
      case resize: return lower_as<xnnpack::Resize>();
      case pad: return lower_as<xnnpack::Pad>();
      default:
        if (kind_ == NONE || kind_ == argmax_pool || kind_ == attention || kind_ > MAX)
          unsupported("it has XNNPACK's node number {}, which Rushlight lacks", static_cast<int>(kind_));
        return lower_as<xnnpack::Unary>();
    }
  }

  ir::Sharing sharing() const {
    using enum xnnpack::Operation;
    using enum ir::Sharing;
    const auto is = [this](const List<Operation>& kinds) { return kinds.contains(kind_); };
    if (is({linear, matmul, convolution, depthwise, transposed_convolution})) return kLayer;
    if (is({transpose, reshape, slice, pad, copy, convert, max_pool, clamp})) return kPassThrough;
    if (is({concat2, concat3, concat4, concat5})) return kJoin;
    if (is({mean_pool, global_mean})) return kAverage;
    if (is({add})) return kAdd;
    if (is({sub, mul, min, max})) return kArithmetic;
    if (is({softmax, prelu})) return kComposite;
    return is({resize}) ? kBounded : kCurve;
  }

 private:
  template <class T>
  Result lower_as() {
    const T& op = present(static_cast<const T*>(node_.operation()));
    return {op.out(), lower(op)};
  }

  Value read(int64_t id) { return tensors_.read(id); }

  Value lower(const xnnpack::Unary& op) {
    const Value x = read(op.x());
    if (kind_ == Operation::clamp || kind_ == Operation::convert || kind_ == Operation::copy) return x;
    if (kind_ == Operation::softmax) return softmax(x, -1);
    if (kind_ == Operation::global_mean) {
      const Value means = channels_last(mean(channels_first(x), {2, 3}, true));
      return format::length_of(tensors_.tensor(op.out()).sizes()) == 4 ? means : flatten(means, 1);
    }
    return before_permuting({x}, [this](const ir::Values& in) {
      return kind_ == Operation::square ? in[0] * in[0] : unary(name_, in[0]);
    });
  }

  Value lower(const xnnpack::WithParameter& op) {
    return before_permuting({read(op.x())}, [&](const ir::Values& in) {
      return kind_ == Operation::elu ? where(in[0] > 0, in[0], unary("expm1", in[0]) * op.parameter())
                                     : unary(name_, in[0], op.parameter());
    });
  }

  Value lower(const xnnpack::Binary& op) {
    const ir::Values inputs{read(op.a()), read(op.b())};
    if (kind_ == Operation::matmul)
      return matmul(inputs[0], (op.flags() & kTransposed) != 0 ? transpose(inputs[1]) : inputs[1]);
    return before_permuting(inputs, [this](const ir::Values& in) {
      return kind_ == Operation::prelu ? where(in[0] > 0, in[0], in[0] * in[1]) : binary(name_, in[0], in[1]);
    });
  }

  Value lower(const xnnpack::Linear& op) {
    const Value weight = read(op.weight());
    return linear(read(op.x()), (op.flags() & kTransposed) != 0 ? transpose(weight) : weight,
                  read(op.bias()));
  }

  Value lower(const xnnpack::Convolution& op) {
    const Value x = channels_first(read(op.x()));
    const Value weight = read(op.weight());
    ir::Window window = window_of(op);
    if (op.groups() == 0) malformed("it has no groups");
    if (kind_ == Operation::depthwise)
      return channels_last(conv(x, permuted(weight, {3, 0, 1, 2}), read(op.bias()), window, op.groups()));
    if (kind_ == Operation::convolution)
      return channels_last(conv(x, channels_first(weight), read(op.bias()), window, op.groups()));
    window.after = {window.after[0] - op.extra_y(), window.after[1] - op.extra_x()};
    const Value by_input =
        op.groups() == 1
            ? permuted(weight, {3, 0, 1, 2})
            : flatten(permute(reshape(weight, weight.shape().replacing(0, {op.groups(), op.group_outputs()})),
                              {0, 4, 1, 2, 3}),
                      0, 1);
    return channels_last(conv_transpose(x, by_input, read(op.bias()), window, op.groups()));
  }

  Value lower(const xnnpack::Pooling& op) {
    return channels_last(pool(channels_first(read(op.x())), {op.height(), op.width()}, window_of(op),
                              {kind_ == Operation::max_pool ? "max" : "mean"})[0]);
  }

  Value lower(const xnnpack::Rearranging& op) {
    const Value x = read(op.x());
    if (kind_ == Operation::transpose) return permuted(x, items(op.numbers()));
    Shape shape = to_shape(items(op.numbers()));
    if (const int64_t axis = shape.index_of(0); axis < shape.size())
      shape[axis] = floor_div(x.count(), max(product(shape.without(axis)), 1));
    return reshape(x, shape);
  }

  Value lower(const xnnpack::Slice& op) {
    const Value x = read(op.x());
    const Shape starts = to_shape(items(op.starts()));
    Shape shape = to_shape(items(op.sizes()));
    if (starts.size() != x.rank() || shape.size() != x.rank()) malformed("a slice has the wrong rank");
    for (const int64_t axis : all_axes(x)) {
      if (shape[axis] == 0) shape[axis] = x.size(axis) - starts[axis];
      require(less_equal(starts[axis] + shape[axis], x.size(axis)), "a slice must stay inside its tensor");
    }
    return slice(x, starts, shape, Shape(x.rank(), 1));
  }

  Value lower(const xnnpack::Resize& op) {
    if ((op.flags() & kSamePadding) != 0) unsupported("it resizes as TensorFlow 1 did");
    return channels_last(
        resize(channels_first(read(op.x())), {op.height(), op.width()},
               {.mode = "linear", .align_corners = (op.flags() & kAlignCorners) != 0, .factors = {0, 0}}));
  }

  Value lower(const xnnpack::Pad& op) {
    const Value x = read(op.x());
    // Padding before the permute lets a convolution absorb it.
    const ir::Ints order = last_permutation(x);
    const auto amounts = [&](const ir::Ints& given) { return to_shape(given.take(ir::inverse(order))); };
    return permute(pad(permuted(x, ir::inverse(order)), amounts(items(op.before())),
                       amounts(items(op.after())), op.filler()),
                   order);
  }

  Value lower(const xnnpack::Concat& op) {
    const ir::Ints ids = ir::Ints{op.a(), op.b(), op.c(), op.d(), op.e()}.before(name_.back() - '0');
    const ir::Values parts = ids.map([this](int64_t id) { return read(id); });
    const ir::Ints order = last_permutation(parts[0]);
    return permute(
        concat(parts.map([&](Value x) { return permuted(x, ir::inverse(order)); }), order[op.axis()]), order);
  }

  XnnpackTensors& tensors_;
  const xnnpack::Node& node_;
  Operation kind_;
  std::string_view name_;
};

}  // namespace

void import_xnnpack(const File& file, const Bytes& payload, const ir::Ints& arguments, Values& values) {
  XnnpackTensors tensors(file, payload);
  const auto value_of = [&](int64_t id) { return arguments[tensors.tensor(id).external()]; };
  // Its sizes are in the order of memory.
  for (const int64_t id : items(tensors.graph().inputs()))
    tensors.set_input(id, permuted(values.read(value_of(id)).tensor, values.order(value_of(id))));

  ir::Cursor& cursor = ir::Cursor::current();
  const std::string partition = cursor.origin->node;
  for (int64_t number = 0; const xnnpack::Node* node : items(tensors.graph().nodes())) {
    Lowering lowering(tensors, *node);
    cursor.origin = std::make_shared<const ir::Origin>(
        ir::Origin{.node = fmt::format("{}_{}", partition, number++),
                   .op = fmt::format("xnnpack.{}", EnumNameOperation(node->operation_type())),
                   .sharing = lowering.sharing()});
    auto [out, y] = lowering.run();
    if (const xnnpack::Bounds* bounds = node->bounds();
        bounds != nullptr && (std::isfinite(bounds->low()) || std::isfinite(bounds->high())))
      y = before_permuting({y},
                           [&](const ir::Values& x) { return clamp(x[0], bounds->low(), bounds->high()); });
    tensors.write(out, y);
  }
  for (const int64_t id : items(tensors.graph().outputs()))
    values.write_tensor(value_of(id), permuted(tensors.output(id), ir::inverse(values.order(value_of(id)))));
}

}  // namespace rushlight::import::pte
