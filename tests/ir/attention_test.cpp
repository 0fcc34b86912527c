// The decompositions of RoPE and the KV cache, against the CPU's steps, which the Python tests hold against
// PyTorch.

#include <gmock/gmock.h>

#include "harness.h"

namespace rushlight::testing {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

std::vector<float> attend(int seed, bool is_decomposed) {
  const auto make = [&](const Primitive& primitive, const Values& inputs, const Type& type,
                        const Attributes& attributes = {}) {
    const Value whole = emit(primitive, inputs, type, attributes);
    if (!is_decomposed) return whole;
    const Value result = primitive.decompose(whole.node())[0];
    whole.node().parent->nodes.remove_if([&](const Node& node) { return &node == &whole.node(); });
    return result;
  };
  const Example example(seed, [&](Example& e) {
    const int64_t count = 1 + seed % 5;
    const int64_t heads = 1 + seed % 3;
    const Value positions = iota(count, seed);
    const auto cached = [&](const std::string& name, Value x) {
      const Type type{DType::kFloat32, {heads, 24, x.size(2)}};
      return make(kKvWrite, {emit(kState, {}, type, {{Source::kName, name}}), x, positions}, type,
                  {{kHoldsKeys, name == "keys"}});
    };
    const Shape shape{count, heads, 10};
    const Value keys = cached(
        "keys", make(kRope, {e.input(shape), e.input(shape), e.input(shape)}, {DType::kFloat32, shape}));
    const Value values = cached("values", e.input({count, heads, 7}));
    return Values{make(kKvAttention,
                       {e.input({count, 2 * heads, 10}), keys, values, positions - 2, positions + 1},
                       {DType::kFloat32, {count, 2 * heads, 7}}, {{steps::CachedAttention::kScale, 0.3}})};
  });
  EXPECT_EQ(example.text().find("cached_attention") == std::string::npos, is_decomposed);
  return example.run("", 1);
}

TEST(Attention, DecompositionsAgreeWithTheSteps) {
  for (int seed = 0; seed < 8; ++seed)
    EXPECT_THAT(attend(seed, true), ::testing::Pointwise(::testing::FloatNear(1e-5), attend(seed, false)));
}

}  // namespace
}  // namespace rushlight::testing
