#include <cmath>
#include <numbers>

#include "kernels/kernel.h"
#include "kernels/loop.h"

namespace rushlight::kernels {
namespace {

/// `std::complex` multiplies through a slow library call, for the sake of infinities.
struct Complex {
  double real;
  double imaginary;

  Complex operator+(Complex z) const { return {real + z.real, imaginary + z.imaginary}; }
  Complex operator-(Complex z) const { return {real - z.real, imaginary - z.imaginary}; }
  Complex operator*(Complex z) const {
    return {real * z.real - imaginary * z.imaginary, real * z.imaginary + imaginary * z.real};
  }
};

/// It takes time in proportion to the length times the sum of the length's prime factors.
class Fft : public steps::Fft {
 public:
  Status bind(Binding& binding) {
    const Tensor& x = binding.input(kX);
    RL_EXPECT(x.rank >= 1 && x.dtype == DType::kComplex64 && same_type(x, binding.output()));
    last_ = x.rank - 1;
    length_ = x.sizes[last_];
    inverse_ = binding.get(kInverse);
    rows_ = Loop({&x, &binding.output()}, axes_below(last_));
    roots_ = binding.reserve_shared(Checked(length_) * sizeof(Complex));
    work_ = binding.reserve_per_thread(Checked(length_) * 2 * sizeof(Complex));
    return {};
  }

  void run(Call& call) const {
    auto* roots = call.scratch<Complex>(roots_);
    const double turn = (inverse_ ? 2 : -2) * std::numbers::pi / static_cast<double>(length_);
    call.for_ranges(length_, 64, [&](int64_t begin, int64_t end, int) {
      for (int64_t i = begin; i < end; ++i)
        roots[i] = {std::cos(turn * static_cast<double>(i)), std::sin(turn * static_cast<double>(i))};
    });
    const Tensor& x = call.input(kX);
    const Tensor& out = call.output();
    call.for_ranges(rows_.count(), 64 * length_, [&](int64_t begin, int64_t end, int thread) {
      auto* work = call.scratch<Complex>(work_, thread);
      rows_.for_each(begin, end, [&](const Loop::Offsets& at) {
        for (int64_t i = 0; i < length_; ++i) {
          const float* z = x.as<float>() + 2 * (at[0] + i * x.strides[last_]);
          work[i] = {z[0], z[1]};
        }
        const Complex* result = transform(work, work + length_, roots);
        for (int64_t i = 0; i < length_; ++i) {
          float* z = out.as<float>() + 2 * (at[1] + i * out.strides[last_]);
          z[0] = static_cast<float>(result[i].real);
          z[1] = static_cast<float>(result[i].imaginary);
        }
      });
    });
  }

 private:
  /// Stockham's scheme: each pass splits off one prime factor, and leaves the results in order.
  const Complex* transform(Complex* from, Complex* to, const Complex* roots) const {
    int64_t radix = 2;
    for (int64_t stride = 1; stride < length_; stride *= radix, std::swap(from, to)) {
      while (length_ / stride % radix != 0) ++radix;
      const int64_t gap = length_ / radix;
      for (int64_t start = 0; start < gap; start += stride) {
        for (int64_t i = 0; i < stride; ++i)
          butterfly(from + start + i, gap, to + start * radix + i, stride, radix, roots, start);
      }
    }
    return from;
  }

  void butterfly(const Complex* in, int64_t gap, Complex* out, int64_t stride, int64_t radix,
                 const Complex* roots, int64_t twist) const {
    if (radix == 2) {
      out[0] = in[0] + in[gap];
      out[stride] = (in[0] - in[gap]) * roots[twist];
      return;
    }
    for (int64_t k = 0; k < radix; ++k) {
      Complex sum = in[0];
      for (int64_t j = 1, root = 0; j < radix; ++j) {
        root += k * gap;
        if (root >= length_) root -= length_;
        sum = sum + in[j * gap] * roots[root];
      }
      out[k * stride] = sum * roots[k * twist];
    }
  }

  int last_;
  int64_t length_;
  bool inverse_;
  Loop rows_;
  Scratch roots_;
  Scratch work_;
};

}  // namespace

extern const Kernel kFft = define<Fft>();

}  // namespace rushlight::kernels
