#include <gtest/gtest.h>

#include "harness.h"

namespace rushlight::testing {
namespace {

using ir::Size;

struct Expression {
  Size simplified;
  int64_t value;  ///< By plain arithmetic.
};

Expression random_expression(Random& random, const ir::List<Size>& symbols, int depth) {
  if (depth == 0) {
    const Size leaf = random.flip() ? symbols[random.between(0, 1)] : random.between(-4, 8);
    return {leaf, leaf.example()};
  }
  const Expression a = random_expression(random, symbols, depth - 1);
  const Expression b = random_expression(random, symbols, static_cast<int>(random.between(0, depth - 1)));
  Size (*const operations[])(const Size&, const Size&) = {
      ir::operator+, ir::operator*, ir::floor_div, ir::floor_mod, ir::min, ir::max, ir::equal, ir::less};
  const int64_t choice = random.between(0, 7);
  const std::optional<int64_t> value =
      apply(static_cast<SizeOp>(choice + static_cast<int>(SizeOp::kAdd)), a.value, b.value);
  return value ? Expression{operations[choice](a.simplified, b.simplified), *value} : a;
}

TEST(Size, SimplifyingKeepsTheValueAndTheBoundsHoldIt) {
  Random random(0);
  for (int round = 0; round < 5000; ++round) {
    const ir::List<Size> symbols{Size({"a", 0, random.one_of({int64_t{9}, kInt64Max}), random.between(0, 9)}),
                                 Size({"b", -3, 12, random.between(-3, 12)})};
    const auto [size, value] = random_expression(random, symbols, 4);
    ASSERT_EQ(size.example(), value) << size.text();
    ASSERT_TRUE(size.low() <= value && value <= size.high()) << size.text();
  }
}

TEST(Size, TheSizesOfLayersStayPlain) {
  const Size n({"n", 1, 100});
  const Size m({"m", 1, 100});
  const auto halved = [](const Size& x) { return floor_div(x - 1, 2) + 1; };
  EXPECT_EQ(halved(halved(halved(n))).text(), "((n + 7) // 8)");
  EXPECT_EQ(floor_div((n + 1) * (m + 2) * 6, 3 * n + 3).text(), "2*m + 4");
  EXPECT_EQ(min(n, kInt64Max).text(), "n");
  EXPECT_EQ(floor_mod(4 * n + 6, 2).text(), "0");
}

}  // namespace
}  // namespace rushlight::testing
