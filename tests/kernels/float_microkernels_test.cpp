// The tables of microkernels, and their rows for floats.

#include "kernels/agreement.h"

namespace rushlight::testing::agreement {
namespace {

class Table : public ::testing::TestWithParam<size_t> {};

TEST_P(Table, EveryRowIsTested) {
  const host::Isa& isa = host::all_isas()[GetParam()];
  for (const kernels::MicrokernelRow& row : isa.built)
    ASSERT_TRUE(covered_subjects().contains(subject_of(row))) << "no test covers " << describe(row);
  if (const size_t left = isa.built.size() - isa.usable.size(); left > 0)
    GTEST_SKIP() << "this CPU cannot run " << left << " rows of " << isa.name
                 << ", so no test here calls them";
}

// The last is "generic", which has no rows.
INSTANTIATE_TEST_SUITE_P(Microkernels, Table, ::testing::Range(size_t{0}, host::all_isas().size() - 1),
                         [](const auto& test) { return std::string(host::all_isas()[test.param].name); });

TEST(Isa, TakesTheFirstRowThatTheCpuRuns) {
  const kernels::FunctionOf<micro::kGemm> function = nullptr;
  const auto* address = static_cast<const void*>(&function);
  const kernels::MicrokernelRow rows[] = {
      {micro::kGemm.name, {}, 0, kernels::kAvx2 | kernels::kAvxVnni, {8}, {}, address},
      {micro::kGemm.name, {}, 0, kernels::kAvx2, {6}, {}, address}};
  const auto tile_rows = [&](kernels::CpuFeatures cpu) {
    return host::Isa("test", {rows}, cpu).microkernels().find(micro::kGemm).tile.rows;
  };
  EXPECT_EQ(tile_rows(kernels::kAvx2 | kernels::kAvxVnni), 8);
  EXPECT_EQ(tile_rows(kernels::kAvx2 | kernels::kAvx512), 6);
  EXPECT_FALSE(host::Isa("test", {rows}, kernels::kAvxVnni).is_supported());
}

Value operand(Example& e, const Shape& shape) {
  return e.random.between(0, 3) > 0 ? e.weight(shape) : e.input(shape);
}

Value with_epilogue(Example& e, Value y) {
  if (e.random.flip()) y = y + e.input(y.shape());
  const int64_t choice = e.random.between(0, 4);
  if (choice == 4) return unary("tanh", y / 16) * e.input(y.shape()) + e.weight({y.size(-1)});
  return choice == 0 ? y : choice == 1 ? clamp(y, 0, {}) : choice == 2 ? clamp(y, -20, 20) : unary("silu", y);
}

Value convolution(Example& e, int64_t side, int64_t groups, int64_t inputs, int64_t outputs) {
  const Geometry g(e.random, side);
  const Value x = image(e, Shape{e.random.between(1, 2), groups * inputs} + g.image);
  const Value weight = operand(e, Shape{groups * outputs, inputs} + g.size);
  return with_epilogue(
      e, conv(x, weight, e.random.flip() ? operand(e, {groups * outputs}) : Value(), g.window, groups));
}

TEST(Microkernels, Matmul) {
  const Covers<kFloat32, micro::kGemm, micro::kHalfGemm, micro::kPairRows, micro::kPairLines> covers;
  const Covers<kBfloat16, micro::kGemm> covers_pairs;
  expect_agreement(60, [](Example& e) {
    const int64_t depth = e.random.between(1, e.random.one_of({40, 1300}));
    const int64_t columns = e.random.between(1, e.random.one_of({20, 150}));
    const Shape batch(e.random.between(0, 2), 2);
    const Value a = e.input(batch + Shape{e.random.between(1, depth < 40 ? 300 : 20), depth});
    const Shape own = e.random.flip() ? batch : Shape();
    const Value b = e.random.flip() ? operand(e, own + Shape{depth, columns})
                                    : transpose(operand(e, own + Shape{columns, depth}));
    return with_epilogue(e, e.random.flip() ? matmul(a, b) + operand(e, {columns}) : matmul(a, b));
  });
}

TEST(Microkernels, DenseConvolution) {
  expect_agreement(40, [](Example& e) {
    const int64_t inputs = e.random.between(8, e.random.one_of({20, 90}));
    return convolution(e, inputs < 20 ? 18 : 6, 1, inputs, e.random.between(1, 70));
  });
}

TEST(Microkernels, Stem) {
  const Covers<kFloat32, micro::kInterleave> covers;
  expect_agreement(30, [](Example& e) { return convolution(e, 30, 1, e.random.one_of({1, 3, 3, 4}), 37); });
}

TEST(Microkernels, NarrowConvolution) {
  const Covers<kFloat32, micro::kPlanarProduct> covers;
  expect_agreement(40, [](Example& e) {
    const int64_t groups = e.random.one_of({1, 1, 5});
    return convolution(e, groups > 1 ? 30 : 70, groups, e.random.between(2, 9),
                       e.random.between(1, e.random.one_of({4, 18})));
  });
}

TEST(Microkernels, GroupedConvolution) {
  expect_agreement(30, [](Example& e) { return convolution(e, 12, 3, e.random.between(1, 12), 19); });
}

TEST(Microkernels, LongDepthwiseConvolution) {
  expect_agreement(20, [](Example& e) {
    const int64_t channels = e.random.between(2, 40);
    const int64_t taps = e.random.between(4, 15);
    const int64_t dilation = e.random.between(1, 2);
    const Window window{{1}, {dilation}, {e.random.between(0, taps)}, {e.random.between(0, taps)}};
    const Value x = image(e, {1, channels, taps * dilation + e.random.between(0, 300)});
    return with_epilogue(e, conv(x, e.weight({channels, 1, taps}), e.weight({channels}), window, channels));
  });
}

TEST(Microkernels, DepthwiseConvolution) {
  const Covers<kFloat32, micro::kDepthwise> covers;
  expect_agreement(80, [](Example& e) { return convolution(e, 33, e.random.between(2, 50), 1, 1); });
}

TEST(Microkernels, Winograd) {
  const Covers<kFloat32, micro::kWinogradInputs, micro::kWinogradWeights, micro::kWinogradProducts,
               micro::kWinogradResults>
      covers;
  expect_agreement(6, [](Example& e) {
    const int64_t inputs = e.random.between(30, 70);
    const int64_t outputs = e.random.between(49, 70);
    const Value x = image(e, wide_image(e, inputs, 20));
    return with_epilogue(
        e, conv(x, e.weight({outputs, inputs, 3, 3}), e.weight({outputs}), padded_window(e, 3, 1), 1));
  });
}

TEST(Microkernels, DilatedAndDeepConvolution) {
  expect_agreement(16, [](Example& e) {
    const bool is_deep = e.random.flip();
    const int64_t inputs = e.random.between(16, 36);
    const int64_t groups = e.random.one_of({1, 1, 1, 0}) == 1 ? 1 : inputs;
    const int64_t outputs = groups > 1 ? groups : e.random.between(30, 40);
    Shape shape = wide_image(e, inputs, 24).with(0, 1);
    Window window{.stride = {1, 1}};
    for (int axis = 0; axis < 2; ++axis)
      window.dilation.push_back(is_deep ? 1 : e.random.one_of({1, 2, 3, 9, 30}));
    Shape size{3, 3};
    window.before = window.after = window.dilation;
    if (is_deep) {
      shape = shape.before(2) + Shape{3} + shape.from(2);
      size = Shape{e.random.between(1, 3)} + size;
      window = {{e.random.between(1, 2), 1, 1}, {1, 1, 1}, {e.random.between(0, 1), 1, 1}, {1, 1, 1}};
    }
    // Rounding follows the size of the sums, so they must not be far beyond the epilogue's clamp.
    return with_epilogue(
        e, conv(image(e, shape), e.weight(Shape{outputs, inputs / groups} + size) / 4, {}, window, groups));
  });
}

TEST(Microkernels, WinogradOnASmallImage) {
  expect_agreement(4, [](Example& e) {
    const int64_t inputs = e.random.between(100, 140);
    const int64_t size = e.random.between(7, 8);
    const Window window{.stride = {1, 1}, .dilation = {1, 1}, .before = {1, 1}, .after = {1, 1}};
    const Value x = e.input({1, inputs, size, size});
    const Value weight = e.weight({96, inputs, 3, 3}) / 8;
    if (e.random.flip()) return with_epilogue(e, conv(x, weight, {}, window, 1));
    const Levels levels{kInt8, -63, 63};
    const Value bytes = dequantize(quantize(x, Affine{0.02f, 3}, {}), Affine{0.02f, 3}, {});
    return conv(bytes, dequantize(quantize(weight, 0.004, 0, levels), 0.01, 0, levels), {}, window, 1);
  });
}

TEST(Microkernels, WinogradKeepsInfinitiesInTheirPlace) {
  expect_agreement(2, [](Example& e) {
    const Value x = e.input({1, 48, 16, 16});
    const Value y =
        conv(where(x > 3.3, kInfinity, x), abs(e.weight({64, 48, 3, 3})), {}, padded_window(e, 3, 1), 1);
    return where(not_equal(y, y), -999, clamp(y, -99, 99));
  });
}

TEST(Microkernels, WinogradKeepsOutliersInTheirPlace) {
  expect_agreement(3, [](Example& e) {
    const Value x = e.input({1, 48, e.random.between(15, 18), e.random.between(29, 32)});
    const Value outlier = e.random.one_of({-9999.0, 1e9, -3e38});
    // The weights are alike enough that every window with an outlier is clamped.
    const Value weight = (abs(e.weight({64, 48, 3, 3})) + 1) / 64;
    return clamp(conv(where(x > 3.3, outlier, x), weight, {}, padded_window(e, 3, 1), 1), -9, 9);
  });
}

TEST(Microkernels, InvertedResidualBlock) {
  expect_agreement(30, [](Example& e) {
    const int64_t inputs = e.random.one_of({3, 10});
    const int64_t first = inputs == 3 ? 3 : 1;
    const int64_t wide = e.random.between(2, e.random.one_of({20, 90}));
    const int64_t size = e.random.one_of({2, 3, 5});
    Value y = image(e, wide_image(e, inputs, wide < 20 ? 70 : 16));
    y = unary("silu", conv(y, e.weight({wide, inputs, first, first}), e.weight({wide}),
                           padded_window(e, first, 1), 1));
    y = conv(y, e.weight({wide, 1, size, size}), e.weight({wide}),
             padded_window(e, size, e.random.between(1, 3)), wide);
    y = e.random.flip() ? clamp(y, 0, 6) : unary("hardswish", y);
    if (e.random.between(0, 2) == 0) y = y * unary("sigmoid", mean(y, {2, 3}, true));
    return with_epilogue(e, conv(y, e.weight({7, wide, 1, 1}), {}, padded_window(e, 1, 1), 1));
  });
}

TEST(Microkernels, NarrowWeights) {
  const Covers<kFloat32, micro::kWiden> covers;
  int round = 0;
  expect_agreement(64, [&](Example& e) {
    const Geometry g(e.random, 24);
    const int64_t groups = e.random.one_of({1, 1, 3});
    const int64_t block = e.random.one_of({8, 10, 32});
    const int64_t blocks = e.random.between(1, groups > 1 ? 1 : 3);
    const Shape shape = Shape{groups * e.random.between(17, 50), block * blocks} + g.size;
    Value weight = e.weight(shape);
    // Emulated CPUs run only the first rounds, so those have each kind.
    if (precision_of(round++) == Precision::kFloat32) {
      const int64_t high = round % 4 == 1 ? 7 : 127;
      const Levels levels{kInt8, -high - 1, high};
      const Shape counts = Shape{shape[0], blocks} + Shape(g.size.size(), 1);
      const Value scale = (abs(e.weight(counts)) + 1) / high;
      const Value zero_point = e.random.flip() ? to_index(e.weight(counts) * 2) : Value(0);
      weight = dequantize(quantize(weight, scale, zero_point, levels), scale, zero_point, levels);
    }
    const Value x = image(e, Shape{e.random.between(1, 3), groups * block * blocks} + g.image);
    return with_epilogue(e, conv(x, weight, e.weight({shape[0]}), g.window, groups));
  });
}

TEST(Microkernels, HalfSumsThatOverflowAreDoneAgain) {
  expect_agreement(4, [](Example& e) {
    return matmul(e.input({e.random.between(1, 20), 40}) * 0x1p15, e.weight({40, e.random.between(17, 70)}));
  });
}

TEST(Microkernels, Pooling) {
  const Covers<kFloat32, micro::kMaxPool, micro::kSumPool> covers;
  expect_agreement(60, [](Example& e) {
    Geometry g(e.random, 25);
    const Pooling pooling{e.random.flip() ? "max" : "mean", false, e.random.flip(), e.random.flip()};
    g.window.dilation = Shape(g.size.size(), 1);
    const Value x = image(e, Shape{2, e.random.between(1, 40)} + g.image);
    return (e.random.between(0, 3) > 0 ? pool(x, g.size, g.window, pooling)
                                       : adaptive_pool(x, g.size, pooling))[0];
  });
}

TEST(Microkernels, Elementwise) {
  const Covers<kFloat32, kElementwise, micro::kSelect> covers;
  expect_agreement(8, [](Example& e) {
    const Value x = e.input({3, e.random.between(1, 700)}) * 4;
    const Value y = e.input({3, 1});
    Values results{clamp(x, -1, 2),
                   unary("leaky_relu", x, 0.1),
                   sqrt(abs(x)),
                   unary("rsqrt", abs(x) + 1),
                   exp(-abs(x)),
                   unary("expm1", -abs(x)),
                   unary("log", abs(x) + 1),
                   unary("log1p", abs(x)),
                   unary("log2", abs(x) + 1),
                   unary("log10", abs(x) + 1)};
    for (const char* kind : {"neg", "sigmoid", "silu", "tanh", "hardsigmoid", "hardswish", "gelu",
                             "gelu_tanh", "erf", "sin", "cos", "round", "floor", "ceil", "trunc"})
      results.push_back(unary(kind, x));
    for (const char* kind : {"add", "sub", "mul", "div", "max", "min"})
      results.push_back(binary(kind, y, abs(x) + 1));
    for (const char* kind : {"equal", "not_equal", "less", "less_equal"})
      results.push_back(where(binary(kind, unary("floor", x), unary("floor", y)), x, y));
    results.push_back(where(x > 0, x, x * y));
    results.push_back(abs(x * 3 - 1));
    return concat(results, 0);
  });
}

TEST(Microkernels, Searches) {
  const Covers<kFloat32, micro::kFindLargest> covers;
  expect_agreement(20, [](Example& e) {
    const Shape shape{e.random.between(1, 40), e.random.between(1, e.random.one_of({40, 300, 6000}))};
    // Rounding makes ties, and the root makes a NaN in some rows.
    Value x = unary("round", e.input(shape) * 9);
    if (e.random.flip()) x = sqrt(x + 8);
    return convert(argsort(x, 1, 1, {.descending = e.random.flip(), .nan_first = true}), kFloat32);
  });
}

TEST(Microkernels, RowStatistics) {
  const Covers<kFloat32, micro::kNormalize, micro::kSoftmax, micro::kSumRows> covers;
  expect_agreement(30, [](Example& e) {
    const Size length = e.random.between(1, e.random.one_of({20, 900}));
    const Size rows = e.random.between(4, 70);
    const Value x = (e.random.flip() ? e.input({rows, length}) : transpose(e.input({length, rows}))) * 3 + 1;
    const Value weight = e.random.flip() ? e.weight({length}) : Value();
    const Value bias = e.random.flip() ? e.weight({length}) : Value();
    return concat({norm(x, weight, bias, 1e-2, e.random.flip()), softmax(x, 1), softmax(x, 1, true),
                   mean(x, {0}, true)},
                  0);
  });
}

TEST(Microkernels, GroupNorm) {
  const Covers<kFloat32, micro::kColumnMoments> covers;
  expect_agreement(12, [](Example& e) {
    const int64_t groups = e.random.between(1, 5);
    const Value x = image(e, wide_image(e, groups * e.random.between(1, 20), 36)) + 3;
    return reshape(
        norm(reshape(x, {x.size(0), groups, floor_div(x.count(), x.size(0) * groups)}), {}, {}, 1e-5, true),
        x.shape());
  });
}

TEST(Microkernels, Recurrence) {
  expect_agreement(12, [](Example& e) {
    const std::string_view kind = e.random.one_of({"lstm", "gru", "tanh", "relu"});
    const int64_t units = e.random.between(1, e.random.one_of({20, 150}));
    const int64_t width = units * (kind == "lstm" ? 4 : kind == "gru" ? 3 : 1);
    const int64_t batch = e.random.between(1, units < 20 ? 60 : 3);
    Values state{e.input({batch, units})};
    if (kind == "lstm") state.push_back(e.input({batch, units}));
    const CellWeights weights{e.weight({width, 5}),
                              e.weight({width, units}) / units,
                              {},
                              e.random.flip() ? e.weight({width}) : Value()};
    return concat(
        recurrent(kind, e.input({3, batch, 5}), state, weights, {}).map([](Value y) { return flatten(y); }),
        0);
  });
}

TEST(Microkernels, LongReductions) {
  expect_agreement(20, [](Example& e) {
    const Value x =
        image(e, {e.random.between(1, 2), e.random.one_of({3, 37, 300}), e.random.between(1, 40), 50});
    return concat(
        {flatten(mean(x, {2, 3})), flatten(reduce("max", x, {0, 2})), flatten(mean(x, all_axes(x)))}, 0);
  });
}

TEST(Microkernels, Attention) {
  const Covers<kFloat32, micro::kOnlineSoftmax, micro::kScale> covers;
  expect_agreement(30, [](Example& e) {
    const int64_t depth = e.random.between(1, 40);
    const int64_t queries = e.random.between(1, e.random.one_of({20, 110}));
    const int64_t keys = e.random.between(1, e.random.one_of({40, 40, 1700}));
    const Shape heads{2, e.random.one_of({1, 2})};
    const Value mask =
        e.random.flip() ? where(e.input({queries, keys}) > 0, -kInfinity, e.input({keys})) : Value();
    const Value query = e.input({2, 2, queries, depth});
    const Value key = e.input(heads + Shape{keys, depth});
    const Value value = e.input(heads + Shape{keys, e.random.between(1, 40)});
    return attention(query, key, value, mask, 0.3, e.random.flip());
  });
}

TEST(Microkernels, Caches) {
  const Covers<kFloat32, micro::kCacheGemm, micro::kExpAndSum, micro::kToFloat16, micro::kRope> covers;
  int round = 0;
  expect_agreement(40, [&](Example& e) {
    const DType dtype = std::array{kFloat32, kFloat16, kUint8}[round++ % 3];
    const int64_t heads = e.random.between(1, 2);
    const int64_t depth = 2 * e.random.between(1, 45);
    const int64_t length = e.random.between(1, e.random.one_of({40, 600}));
    const int64_t count = e.random.between(1, e.random.one_of({1, 12}));
    const auto cache = [&](DType type, Value rows, int64_t width, int64_t panel) {
      const Type whole{type, {heads, ceil_div(length, panel), width, panel}};
      return emit(kPrimitive<steps::CacheWrite>, {full(whole.shape, 0, type), rows, iota(length)}, whole,
                  {{steps::CacheWrite::kLength, length}});
    };
    const Shape shape{count, heads * e.random.between(1, 8), depth};
    const Value x = e.input(shape);
    const Value angles = expand(e.input({count, 1, depth}), shape);
    Values inputs{emit(kRope, {x, angles, angles}, x.type())};
    inputs.push_back(cache(dtype, e.input({length, heads, depth}), depth, steps::kPanel));
    inputs.push_back(cache(dtype, e.input({length, heads, depth}), round_up(depth, steps::kPanel), 1));
    inputs.push_back(iota(count, e.random.between(-20, length / 2)));
    inputs.push_back(iota(count, e.random.between(length / 3, length)));
    for (int i = 0; i < (dtype == kUint8 ? 2 : 0); ++i)
      inputs.push_back(cache(kFloat32, e.input({length, heads, 1}), 1, 1));
    return emit(kPrimitive<steps::CachedAttention>, inputs, x.type(),
                {{steps::CachedAttention::kScale, 0.1}});
  });
}

}  // namespace
}  // namespace rushlight::testing::agreement
