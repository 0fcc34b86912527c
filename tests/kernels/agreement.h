#pragma once

// Each microkernel agrees with the generic code, whose oracle is PyTorch, and gives the same bits on any
// number of threads. Sizes are random, so most are no multiple of a tile.

#include <gtest/gtest.h>

#include <cstring>
#include <map>

#include "harness.h"
#include "host/footprint.h"
#include "kernels/row_watcher.h"

namespace rushlight::testing::agreement {

using namespace ir;  // NOLINT(google-build-using-namespace)

namespace micro = kernels::micro;
using enum DType;

// Sums of a thousand products, in different orders.
inline constexpr float kTolerance = 1e-5;
// The same in float16, whose steps are 1e-3.
inline constexpr float kHalfTolerance = 1e-2;

/// By instruction set, the rows that this test has called and held against the generic code.
inline std::map<std::string_view, std::set<std::string>> compared_rows;

/// An operation and a type of input.
using Subject = std::pair<std::string_view, DType>;
inline Subject subject_of(const kernels::MicrokernelRow& row) { return {operation_of(row), row.types.input}; }

inline std::set<Subject>& covered_subjects() {
  static std::set<Subject> subjects;
  return subjects;
}

/// Stands at the start of a test, which then fails unless it compares every such row that this CPU runs.
template <DType kInput, const auto&... kOperations>
struct Covers {
  /// Each test may have a process of its own, so all that is covered is listed before any of them runs.
  // NOLINTNEXTLINE(bugprone-throwing-static-initialization): if it throws, the tests fail.
  static inline const bool kIsListed =
      (covered_subjects().insert({Subject{kOperations.name, kInput}...}), true);

  Covers() {
    EXPECT_TRUE(kIsListed);
    compared_rows.clear();
  }

  ~Covers() {
    const std::set<Subject> own{Subject{kOperations.name, kInput}...};
    for (const host::Isa& isa : host::all_isas()) {
      for (const kernels::MicrokernelRow& row : isa.usable) {
        EXPECT_TRUE(!own.contains(subject_of(row)) || compared_rows[isa.name].contains(describe(row)))
            << isa.name << ": no case calls " << describe(row);
      }
    }
  }
};

inline Precision precision_of(int seed) {
  using enum Precision;
  return std::array{
      kFloat32, kBfloat16, kFloat32, kFloat16, kFloat32, kBfloat16, kFloat16Weights, kFloat32}[seed % 8];
}

/// On a CPU that multiplies in 16 bits. Inputs fit bfloat16, so it rounds only what a step makes on its way.
inline float rounding_tolerance(const Example& example, int seed) {
  const std::set<std::string> parts = host::parts_used_by(example.program());
  const bool has_chain = parts.contains("expanded_conv") || parts.contains("attention");
  const Precision precision = precision_of(seed);
  return precision == Precision::kFloat16 || (precision == Precision::kBfloat16 && has_chain) ? kHalfTolerance
                                                                                              : kTolerance;
}

inline void expect_close(const std::vector<float>& got, const std::vector<float>& wanted, float tolerance) {
  float largest = 0;
  for (const float number : wanted) largest = std::max(largest, std::abs(number));
  ASSERT_EQ(got.size(), wanted.size());
  for (size_t i = 0; i < got.size(); ++i)
    ASSERT_NEAR(got[i], wanted[i], tolerance * std::max(largest, 1.0f)) << "at " << i;
}

/// Whether every step of it rounds alike on every CPU.
inline bool is_exact(const Example& example) {
  const std::set<std::string> exact{"add",
                                    "binary",
                                    "choose_scale",
                                    "clamp",
                                    "copy",
                                    "dequantize",
                                    "elementwise_run",
                                    "affine",
                                    "integer_binary",
                                    "integer_conv",
                                    "integer_matmul",
                                    "integer_pool",
                                    "look_up",
                                    "max",
                                    "mean",
                                    "mul",
                                    "quantize",
                                    "unary"};
  return std::ranges::includes(exact, host::parts_used_by(example.program()));
}

/// With `RUSHLIGHT_RECORD`, that folder gets each case, for other CPUs to run.
inline void record(const Example& example, int seed, const std::vector<float>& expected) {
  const char* folder = std::getenv("RUSHLIGHT_RECORD");  // NOLINT(concurrency-mt-unsafe)
  if (folder == nullptr) return;
  example.record(
      fmt::format("{}/{}-{}", folder, ::testing::UnitTest::GetInstance()->current_test_info()->name(), seed),
      expected, is_exact(example) ? 0 : rounding_tolerance(example, seed));
}

inline void expect_agreement(int rounds, FunctionRef<Value(Example&)> build) {
  for (int seed = 0; seed < rounds && !::testing::Test::HasFailure(); ++seed) {
    const Example example(
        seed, [&](Example& e) { return Values{build(e)}; }, precision_of(seed));
    const std::vector<float> generic = example.run("generic", 2);
    record(example, seed, generic);
    for (const host::Isa& isa : host::all_isas()) {
      if (isa.usable.empty()) continue;
      SCOPED_TRACE(fmt::format("{}, seed {}: {}", isa.name, seed, example.text()));
      const RowWatcher watcher(isa, compared_rows[isa.name]);
      const std::vector<float> got = example.run(isa.name, 1);
      const bool rounds =
          isa.microkernels().function(micro::kPairRows) != nullptr ||
          isa.microkernels().function(micro::kHalfGemm, micro::floats_by(kFloat16)) != nullptr;
      expect_close(got, generic, rounds ? rounding_tolerance(example, seed) : kTolerance);
      EXPECT_EQ(
          std::memcmp(got.data(), example.run(isa.name, 2 + seed % 2).data(), got.size() * sizeof(float)), 0);
    }
  }
}

inline Value image(Example& e, const Shape& shape) {
  return e.random.flip() ? e.input(shape) : move_axis(e.input(shape.without(1) + Shape{shape[1]}), -1, 1);
}

struct Geometry {
  Shape size;
  Shape image;
  Window window;

  Geometry(Random& random, int64_t side) {
    const int64_t axes = random.one_of({1, 2, 2, 2, 2, 3});
    const int64_t usual = random.one_of({1, 3, 3, 5, 7});
    for (int64_t axis = 0; axis < axes; ++axis) {
      const bool is_usual = axes < 3 && random.between(0, 3) > 0;
      const int64_t taps = is_usual ? usual : random.between(1, 3);
      const int64_t dilation = is_usual ? 1 : random.between(1, 2);
      size.push_back(taps);
      image.push_back((taps - 1) * dilation + random.between(1, axes < 3 ? side : 4));
      window.stride.push_back(random.between(1, is_usual ? 2 : 3));
      window.dilation.push_back(dilation);
      window.before.push_back(random.between(0, taps / 2));
      window.after.push_back(random.between(0, taps / 2));
    }
  }
};

inline Window padded_window(Example& e, int64_t size, int64_t stride) {
  const auto margins = [&] { return Shape{e.random.between(0, size / 2), e.random.between(0, size / 2)}; };
  Window window{.stride = Shape(2, stride), .dilation = Shape(2, 1)};
  window.before = margins();
  window.after = margins();
  return window;
}

inline Shape wide_image(Example& e, int64_t channels, int64_t most) {
  return {e.random.between(1, 2), channels, e.random.between(most / 2, most),
          e.random.between(most / 2, most)};
}

}  // namespace rushlight::testing::agreement
