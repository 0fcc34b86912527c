// The microkernels for quantized tensors, and for weights in blocks.

#include "compiler/quantize/block_rounder.h"
#include "kernels/agreement.h"

namespace rushlight::testing::agreement {
namespace {

Value as_bytes(Example& e, Value x, float scale) {
  const Affine affine{scale, e.random.between(-20, 20)};
  return dequantize(quantize(x, affine, {}), affine, {});
}

/// The first axis is the outputs', and the second the inputs'.
Value integer_weight(Example& e, const Shape& shape) {
  const int64_t high = e.random.one_of({7, 63, 127});
  const Levels levels{kInt8, -high, high};
  const Size blocks = e.random.flip() && floor_mod(shape[1], 8) == 0 ? floor_div(shape[1], 8) : 1;
  const Shape counts = Shape{shape[0], blocks} + Shape(shape.size() - 2, 1);
  const Value scale = (abs(e.weight(counts)) + 1) / high;
  return dequantize(quantize(e.weight(shape), scale, 0, levels), scale, 0, levels);
}

TEST(Microkernels, LayersOf16BitIntegers) {
  expect_agreement(16, [](Example& e) {
    const Geometry g(e.random, 14);
    const int64_t groups = e.random.one_of({1, 1, 21});
    const int64_t inputs = groups > 1 ? 1 : e.random.one_of({3, 24});
    const Levels levels = Levels::all_of(e.random.one_of({kInt16, kUint16}));
    const auto as_words = [&](Value x, float scale) {
      const Affine affine{scale, levels.low + e.random.between(30'000, 35'000)};
      return dequantize(quantize(x, affine, levels), affine, levels);
    };
    const Value x = as_words(image(e, Shape{1, groups * inputs} + g.image), 1e-4f);
    const Value weight =
        integer_weight(e, Shape{groups > 1 ? groups : e.random.between(1, 70), inputs} + g.size);
    const Value y = as_words(conv(x, weight, {}, g.window, groups), 1e-2f);
    return as_words(y + as_words(e.input(y.shape()), 1e-4f), 1e-2f);
  });
}

TEST(Microkernels, IntegerLayers) {
  const Covers<kUint8, micro::kIntegerGemm, micro::kSafePairGemm, micro::kDepthwise, micro::kInterleave,
               micro::kLookUp>
      covers;
  expect_agreement(90, [](Example& e) {
    const Geometry g(e.random, 14);
    const int64_t groups = e.random.one_of({1, 1, 3, 21});
    const int64_t inputs = groups > 3 ? 1 : e.random.one_of({1, 3, 8, 24, 37});
    const int64_t outputs = groups > 3 ? groups : groups * e.random.between(1, 70);
    const Value x = as_bytes(e, image(e, Shape{1, groups * inputs} + g.image), 0.02f);
    Value y =
        conv(x, integer_weight(e, Shape{outputs, inputs} + g.size), e.weight({outputs}), g.window, groups);
    if (e.random.flip()) y = y + as_bytes(e, e.input(y.shape()), 0.02f);
    y = as_bytes(e, unary("hardswish", as_bytes(e, y, 0.3f)), 0.2f);
    const Value rows = flatten(move_axis(y, 1, -1), 0, -2);
    return e.random.flip() ? linear(rows, integer_weight(e, {e.random.between(1, 70), outputs}), {})
                           : matmul(transpose(rows), rows);
  });
}

TEST(Microkernels, SafeOctetsAreExactForTheLargestSums) {
  const Covers<kUint8, micro::kSafeOctetGemm> covers;
  expect_agreement(8, [](Example& e) {
    const int64_t depth = 8 * e.random.between(1, e.random.one_of({20, 3000}));
    const Levels levels{kInt8, -32, 32};
    const Affine affine{0.004f, -128};
    const Value x =
        dequantize(quantize(e.input({e.random.between(1, 21), depth}) + 2, affine, {}), affine, {});
    const Value weight =
        quantize(e.weight({e.random.between(1, 40), depth}) + e.random.one_of({-2, 0, 2}), 0.05, 0, levels);
    return linear(x, dequantize(weight, 0.01, 0, levels), {});
  });
}

TEST(Microkernels, IntegerStem) {
  expect_agreement(4, [](Example& e) {
    const Value x = as_bytes(e, e.input(wide_image(e, 3, 60)), 0.02f);
    return conv(x, integer_weight(e, {64, 3, 3, 3}), {}, padded_window(e, 3, 2), 1);
  });
}

TEST(Microkernels, LongIntegerSums) {
  expect_agreement(2, [](Example& e) {
    const int64_t taps = e.random.one_of({1, 3});
    const int64_t inputs = 21'001 / taps;
    const Levels levels{kInt8, -127, 127};
    const Value weight = dequantize(quantize(e.weight({17, inputs, taps}), 0.02, 0, levels), 0.02, 0, levels);
    return conv(as_bytes(e, image(e, {1, inputs, 15}), 0.02f), weight, {}, {{1}, {1}, {0}, {0}}, 1);
  });
}

TEST(Microkernels, NarrowIntegerConvolution) {
  const Covers<kUint8, micro::kPlanarProduct> covers;
  expect_agreement(40, [](Example& e) {
    const Geometry g(e.random, 50);
    const int64_t groups = e.random.one_of({1, 1, 3, 7});
    const int64_t inputs = groups == 7 ? 1 : e.random.one_of({4, 6, 8, 20});
    const int64_t outputs = groups == 7 ? groups : groups * e.random.between(1, e.random.one_of({5, 40}));
    const Value x = as_bytes(e, image(e, Shape{1, groups * inputs} + g.image), 0.02f);
    Value y =
        conv(x, integer_weight(e, Shape{outputs, inputs} + g.size), e.weight({outputs}), g.window, groups);
    if (e.random.flip()) y = y + as_bytes(e, e.input(y.shape()), 0.02f);
    return e.random.flip() ? y : as_bytes(e, abs(as_bytes(e, y, 0.3f)), 0.2f);
  });
}

TEST(Microkernels, IntegerWinogradIsExactForTheLargestSums) {
  const Covers<kUint8, micro::kWinogradInputs, micro::kWinogradWeights, micro::kWinogradProducts,
               micro::kWinogradResults>
      covers;
  expect_agreement(6, [](Example& e) {
    const int64_t inputs = 4 * e.random.between(10, e.random.one_of({20, 70}));
    const int64_t outputs = e.random.between(49, 64);
    const int64_t high = e.random.one_of({63, 127});
    const double offset = e.random.one_of({0, 5});
    const Affine affine{0.004f, -128};
    const Levels levels{kInt8, -high, high};
    const Value x =
        dequantize(quantize(image(e, wide_image(e, inputs, 16)) + offset, affine, {}), affine, {});
    const Value weight =
        quantize(e.weight({outputs, inputs, 3, 3}) - offset, 1.0 / static_cast<double>(high), 0, levels);
    return conv(x, dequantize(weight, 0.01, 0, levels), e.weight({outputs}), padded_window(e, 3, 1), 1);
  });
}

TEST(Microkernels, IntegerPoolingAndArithmetic) {
  const Covers<kUint8, micro::kMaxPool, micro::kSumPool, micro::kIntegerAdd, micro::kIntegerMul,
               micro::kDequantize>
      covers;
  expect_agreement(30, [](Example& e) {
    Geometry g(e.random, 20);
    g.window.dilation = Shape(g.size.size(), 1);
    const Value x = as_bytes(e, image(e, Shape{2, e.random.between(1, 90)} + g.image), 0.02f);
    const Value y = as_bytes(e, pool(x, g.size, g.window, {e.random.flip() ? "max" : "mean"})[0], 0.02f);
    const Value means = as_bytes(e, mean(y, range(2, y.rank()), true), 0.01f);
    return as_bytes(e, as_bytes(e, y * means, 0.01f) + y, 0.03f);
  });
}

TEST(Microkernels, DynamicQuantization) {
  const Covers<kFloat32, micro::kFindRange, micro::kQuantize> covers;
  expect_agreement(6, [](Example& e) {
    const Value x = e.input({e.random.between(1, 5), e.random.between(2, 200)});
    const Levels levels{kUint8, 0, 255};
    const Values chosen = choose_scale(x, levels, e.random.flip(), 1e-6);
    return dequantize(quantize(x, chosen[0], chosen[1], levels), chosen[0], chosen[1], levels);
  });
}

TEST(Microkernels, BlockLayers) {
  const Covers<kInt8, micro::kBlockGemv, micro::kBlockGemm> covers;
  const Covers<kFloat32, micro::kRoundBlocks> covers_rounding;
  // Emulated CPUs run only the first rounds, so those have each width with few rows and with many.
  int round = 0;
  expect_agreement(40, [&](Example& e) {
    const int bits = 4 + 2 * (round++ % 3);
    const compiler::BlockRounder rounder(bits);
    const int64_t blocks = e.random.between(1, e.random.one_of({3, 45}));
    const int64_t depth = blocks * steps::kBlockDepth;
    const int64_t columns = e.random.between(1, 100);
    // Numbers of one sign, near their block's largest, give the largest sums.
    const bool is_flat = round % 4 == 1;
    const auto numbers = [&](int64_t count) {
      List<float> all = e.random.floats(count);
      const auto level = static_cast<float>(e.random.between(55, 85)) / 100;
      for (int64_t i = 0; is_flat && i < count; ++i) all[i] = i % 31 == 0 ? 1 : level;
      return all;
    };
    const auto weights = [&] {
      const int64_t panels = ceil_div(columns, steps::kBlockPanel);
      List<uint8_t> bytes(panels * blocks * rounder.block_bytes());
      for (int64_t panel = 0; panel < panels; ++panel)
        rounder.round_panel(numbers(depth * steps::kBlockPanel), depth, nullptr,
                            &bytes[panel * blocks * rounder.block_bytes()]);
      return constant(bytes, kUint8, {panels, blocks, rounder.block_bytes()});
    };
    Attributes attributes{{steps::InBlocks::kBits, bits},
                          {steps::InBlocks::kLevels, rounder.table()},
                          {steps::InBlocks::kBlock, steps::kBlockDepth},
                          {steps::Layer::kPanelWidth, steps::kBlockPanel}};
    if (e.random.flip()) attributes.set({steps::Layer::kActivation, "silu"});
    const int64_t rows =
        round % 2 == 0 ? e.random.between(1, 2) : e.random.between(3, e.random.one_of({20, 300}));
    Values inputs{e.input({rows, depth}), weights()};
    if (is_flat) inputs[0] = inputs[0] * 0.001 + constant(numbers(rows * depth), kFloat32, {rows, depth});
    inputs.push_back(e.random.flip() ? e.weight({columns}) : Value());
    inputs.push_back(e.random.flip() ? e.input({rows, columns}) : Value());
    inputs.push_back(e.random.flip() ? weights() : Value());
    return emit(kBlockMatmul, inputs, {kFloat32, {rows, columns}}, attributes);
  });
}

}  // namespace
}  // namespace rushlight::testing::agreement
