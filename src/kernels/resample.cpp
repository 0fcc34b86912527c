#include "kernels/kernel.h"
#include "kernels/loop.h"

namespace rushlight::kernels {
namespace {

class Resample : public steps::Resample {
 public:
  Status bind(Binding& binding) {
    const Tensor& x = binding.input(kX);
    const Tensor& index = binding.input(kIndex);
    const Tensor& weights = binding.input(kWeights);
    const Tensor& out = binding.output();
    axis_ = binding.get(kAxis);
    RL_EXPECT(is_axis(axis_, x) && same_shape_but_for(axis_, x, out) && is_full_float(x.dtype));
    RL_EXPECT(out.dtype == x.dtype && weights.dtype == x.dtype && index.dtype == DType::kInt64);
    RL_EXPECT(index.rank == 2 && same_shape(index, weights) && index.sizes[0] == out.sizes[axis_] &&
              index.sizes[1] > 0);
    Tensor start = x;
    start.strides[axis_] = 0;
    Tensor position;
    position.strides[axis_] = 1;
    loop_ = Loop({&out, &start, &position});
    taps_ = binding.reserve_shared(Checked(index.element_count()) * sizeof(Tap<double>));
    return {};
  }

  void run(Call& call) const {
    with_float_type(call.output().dtype, [&]<class T>(T) {
      if (!list_taps<T>(call)) return;
      call.for_ranges(loop_.count(), call.input(kIndex).sizes[1], [&](int64_t begin, int64_t end, int) {
        loop_.for_blocks(begin, end, [&](const Loop::Offsets& at, int64_t length, int64_t rows) {
          blend_block<T>(call, at, length, rows);
        });
      });
    });
  }

 private:
  template <class T>
  struct Tap {
    int64_t offset;
    T weight;
  };

  /// Checks each index once.
  template <class T>
  bool list_taps(Call& call) const {
    const Tensor& x = call.input(kX);
    const Tensor& indices = call.input(kIndex);
    const Tensor& weights = call.input(kWeights);
    auto* tap = call.scratch<Tap<T>>(taps_);
    for (int64_t position = 0; position < indices.sizes[0]; ++position) {
      for (int64_t t = 0; t < indices.sizes[1]; ++t) {
        const int64_t index = indices.as<int64_t>()[position * indices.strides[0] + t * indices.strides[1]];
        if (index < 0 || index >= x.sizes[axis_]) {
          call.fail(failure(ErrorKind::kInput, "index {} is out of range for an axis of size {}", index,
                            x.sizes[axis_]));
          return false;
        }
        *tap++ = {index * x.strides[axis_],
                  weights.as<T>()[position * weights.strides[0] + t * weights.strides[1]]};
      }
    }
    return true;
  }

  template <class T>
  void blend_block(const Call& call, const Loop::Offsets& at, int64_t length, int64_t rows) const {
    const int64_t count = call.input(kIndex).sizes[1];
    const int64_t out_step = loop_.stride(0);
    const int64_t x_step = loop_.stride(1);
    const int64_t tap_step = loop_.stride(2) * count;
    for (int64_t row = 0; row < rows; ++row) {
      T* out = call.output().as<T>() + at[0] + row * loop_.stride(0, 1);
      const T* x = call.input(kX).as<T>() + at[1] + row * loop_.stride(1, 1);
      const Tap<T>* taps = call.scratch<Tap<T>>(taps_) + (at[2] + row * loop_.stride(2, 1)) * count;
      if (out_step == 1 && x_step == 1 && tap_step == 0) {
        blend_rows(x, taps, count, out, length);
        continue;
      }
      for (int64_t i = 0; i < length; ++i, taps += tap_step) {
        T sum = taps[0].weight * x[i * x_step + taps[0].offset];
        for (int64_t t = 1; t < count; ++t) sum += taps[t].weight * x[i * x_step + taps[t].offset];
        out[i * out_step] = sum;
      }
    }
  }

  /// These loops vectorize, and linear resizing takes only the first.
  template <class T>
  static void blend_rows(const T* __restrict x, const Tap<T>* taps, int64_t count, T* __restrict out,
                         int64_t length) {
    const Tap<T> a = taps[0];
    if (count == 1) {
      for (int64_t i = 0; i < length; ++i) out[i] = a.weight * x[a.offset + i];
      return;
    }
    const Tap<T> b = taps[1];
    for (int64_t i = 0; i < length; ++i) out[i] = a.weight * x[a.offset + i] + b.weight * x[b.offset + i];
    for (const Tap<T> tap : std::span(taps + 2, count - 2))
      add_scaled(x + tap.offset, 1, tap.weight, out, length);
  }

  Loop loop_;
  int64_t axis_;
  Scratch taps_;
};

}  // namespace

extern const Kernel kResample = define<Resample>();

}  // namespace rushlight::kernels
