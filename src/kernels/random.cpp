#include "kernels/kernel.h"

namespace rushlight::kernels {
namespace {

constexpr int kWords = 4;
/// Counters that go through the rounds side by side, in vectors.
constexpr int kLanes = 16;
using Words = uint32_t[kWords][kLanes];

/// Philox4x32-10 of Salmon and others, 2011.
void philox(uint64_t key, uint64_t first, uint64_t draw, Words& x) {
  for (int lane = 0; lane < kLanes; ++lane) {
    x[0][lane] = static_cast<uint32_t>(first + lane);
    x[1][lane] = (first + lane) >> 32;
    x[2][lane] = static_cast<uint32_t>(draw);
    x[3][lane] = draw >> 32;
  }
  auto low_key = static_cast<uint32_t>(key);
  uint32_t high_key = key >> 32;
  for (int round = 0; round < 10; ++round, low_key += 0x9e3779b9, high_key += 0xbb67ae85) {
    for (int lane = 0; lane < kLanes; ++lane) {
      const uint64_t a = uint64_t{0xd2511f53} * x[0][lane];
      const uint64_t b = uint64_t{0xcd9e8d57} * x[2][lane];
      x[0][lane] = (b >> 32) ^ x[1][lane] ^ low_key;
      x[1][lane] = static_cast<uint32_t>(b);
      x[2][lane] = (a >> 32) ^ x[3][lane] ^ high_key;
      x[3][lane] = static_cast<uint32_t>(a);
    }
  }
}

template <class T>
T element_of(const Words& x, int index) {
  const auto word = [&](int place) { return x[place % kWords][place / kWords]; };
  if constexpr (sizeof(T) == 4) {
    return static_cast<float>(static_cast<int32_t>(word(index) >> 8)) * 0x1p-24f;
  } else {
    const uint64_t bits = uint64_t{word(2 * index + 1)} << 32 | word(2 * index);
    return std::is_integral_v<T> ? static_cast<T>(bits) : static_cast<T>(bits >> 11) / (int64_t{1} << 53);
  }
}

class Random : public steps::Random {
 public:
  static Status bind(Binding& binding) {
    const Tensor& out = binding.output();
    RL_EXPECT(out.is_contiguous() && (is_full_float(out.dtype) || out.dtype == DType::kInt64));
    return {};
  }

  static void run(Call& call) {
    const uint64_t draw = call.generator->draws++;
    const int64_t count = call.output().element_count();
    with_compute_type(call.output().dtype, [&]<class T>(T) {
      constexpr int64_t kBatch = sizeof(Words) / sizeof(T);
      call.for_ranges(ceil_div(count, kBatch), 16 * kBatch, [&](int64_t begin, int64_t end, int) {
        for (int64_t batch = begin; batch < end; ++batch) {
          Words x;
          philox(call.generator->seed, batch * kLanes, draw, x);
          T* out = call.output().as<T>() + batch * kBatch;
          for (int i = 0; i < std::min(kBatch, count - batch * kBatch); ++i) out[i] = element_of<T>(x, i);
        }
      });
    });
  }
};

}  // namespace

extern const Kernel kRandom = define<Random>();

}  // namespace rushlight::kernels
