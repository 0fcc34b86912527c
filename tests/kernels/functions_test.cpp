// The vector forms of functions are as accurate as the C library's, which the generic code calls.

#include <gtest/gtest.h>

#include "harness.h"
#include "host/isa.h"

namespace rushlight::testing {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)
using enum DType;

TEST(Functions, AreAccurateAtEveryMagnitude) {
  List<float> numbers{0, INFINITY, NAN, 0.5, 1, 1.5, 2.5, 0x1p23 - 0.5};
  for (int step = -149 * 64; step < 128 * 64; ++step)
    numbers.push_back(std::exp2(static_cast<float>(step) / 64));
  numbers = numbers + numbers.map(std::negate());
  // Each function's error is relative to its result, or to this where the result is smaller.
  const std::pair<const char*, float> kinds[] = {
      {"exp", 1e-38}, {"expm1", 0},       {"log", 0},    {"log1p", 0},  {"tanh", 0},
      {"erf", 1e-38}, {"sigmoid", 1e-30}, {"sin", 1e-3}, {"cos", 1e-3}, {"round", 0},
      {"floor", 0},   {"ceil", 0},        {"trunc", 0},  {"log2", 0},   {"log10", 0}};
  for (const auto& entry : kinds) {
    const Example example(0, [&](Example& e) {
      // The product keeps the function from being computed at compile time.
      return Values{
          unary(entry.first, constant(numbers, kFloat32, {numbers.size()}) * (e.input({}) < kInfinity))};
    });
    const std::vector<float> generic = example.run("generic", 1);
    for (const host::Isa& isa : host::all_isas()) {
      if (isa.usable.empty()) continue;
      const std::vector<float> got = example.run(isa.name, 1);
      for (int64_t i = 0; i < numbers.size(); ++i) {
        if (got[i] == generic[i] || (std::isnan(got[i]) && std::isnan(generic[i]))) continue;
        ASSERT_NEAR(got[i], generic[i], 1e-6 * std::max(std::abs(generic[i]), entry.second))
            << isa.name << ": " << entry.first << " of " << numbers[i];
      }
    }
  }
}

TEST(Functions, LogarithmsOfPowersOfTheBaseAreWhole) {
  for (const auto& entry : {std::pair{"log2", 2}, {"log10", 10}}) {
    const Ints powers = range(0, 11);
    const List<float> numbers =
        powers.map([&](int64_t n) { return static_cast<float>(std::pow(entry.second, n)); });
    const Example example(0, [&](Example& e) {
      return Values{
          unary(entry.first, constant(numbers, kFloat32, {numbers.size()}) * (e.input({}) < kInfinity))};
    });
    for (const host::Isa& isa : host::all_isas()) {
      if (isa.usable.empty()) continue;
      EXPECT_TRUE(std::ranges::equal(example.run(isa.name, 1), powers)) << isa.name << ": " << entry.first;
    }
  }
}

}  // namespace
}  // namespace rushlight::testing
