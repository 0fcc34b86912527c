#include <cmath>

#include "base/dtype.h"
#include "kernels/pool_windows.h"

namespace rushlight::kernels {
namespace {

class Pool : public steps::Pool {
 public:
  Status bind(Binding& binding) {
    const Tensor& x = binding.input(kX);
    const Tensor& out = binding.output();
    const std::string_view kind = binding.get(kKind);
    is_max_ = kind == "max";
    RL_REQUIRE((is_max_ || kind == "mean") && x.dtype == compute_type(x.dtype), kUnsupported,
               "there is no '{}' pooling for {}", kind, x.dtype);
    RL_EXPECT(x.dtype == out.dtype);
    const bool has_indices = binding.outputs.size() > 1;
    RL_EXPECT(!has_indices ||
              (is_max_ && binding.output(1).dtype == DType::kInt64 && same_shape(binding.output(1), out)));
    RL_TRY(windows_.bind(binding));
    if (x.dtype == DType::kFloat32 && !has_indices && windows_.fits_microkernel())
      microkernel_ = binding.microkernels.function(is_max_ ? micro::kMaxPool : micro::kSumPool);
    return {};
  }

  void run(Call& call) const {
    const Tensor x = as_volume(call.input(kX));
    const Tensor out = as_volume(call.output());
    const Tensor indices = call.outputs.size() > 1 ? as_volume(call.output(1)) : Tensor();
    windows_.for_rows(call, microkernel_ != nullptr, [&](OutputRow row, int thread) {
      if (microkernel_ != nullptr) return run_microkernel(call, x, out, row, thread);
      with_compute_type(x.dtype, [&]<class T>(T) { run_generic<T>(x, out, indices, row); });
    });
  }

 private:
  void run_microkernel(const Call& call, const Tensor& x, const Tensor& out, OutputRow row,
                       int thread) const {
    float* results = out.as<float>() + row.offset_in(out);
    const int64_t stride = out.strides[4];
    const int64_t channels = out.sizes[1];
    windows_.pool_row(call, x, row, thread, microkernel_, 0,
                      {.out = results, .out_stride = stride, .low = -HUGE_VALF, .high = HUGE_VALF});
    if (is_max_) return;
    windows_.for_divisors(row, [&](int64_t first, int64_t columns, float divisor) {
      const int64_t together = stride == channels ? columns : 1;
      for (int64_t column = first; column < first + columns; column += together) {
        for (float& sum : std::span(results + column * stride, together * channels)) sum /= divisor;
      }
    });
  }

  template <class T>
  void run_generic(const Tensor& x, const Tensor& out, const Tensor& indices, OutputRow row) const {
    for (int64_t column = 0; column < out.sizes[4]; ++column) {
      const PoolWindows::Box window = windows_.box(row, column);
      for (int64_t channel = 0; channel < out.sizes[1]; ++channel) {
        const auto place = [&](const Tensor& t) {
          return row.offset_in(t) + channel * t.strides[1] + column * t.strides[4];
        };
        T sum = 0;
        T best =
            std::is_integral_v<T> ? std::numeric_limits<T>::lowest() : -std::numeric_limits<T>::infinity();
        int64_t best_index = -1;
        PoolWindows::for_box(x, window, [&](int64_t offset, int64_t index) {
          const T value = x.as<T>()[row.batch * x.strides[0] + channel * x.strides[1] + offset];
          sum = multiply_add<T>(value, 1, sum);
          if (best_index < 0 || value > best || std::isnan(value)) {
            best = value;
            best_index = index;
          }
        });
        const auto count = static_cast<T>(windows_.divisor(window));
        out.as<T>()[place(out)] = is_max_ ? best : count == -1 ? multiply_add<T>(sum, -1, 0) : sum / count;
        if (indices.rank > 0) indices.as<int64_t>()[place(indices)] = best_index;
      }
    }
  }

  PoolWindows windows_;
  bool is_max_;
  FunctionOf<micro::kMaxPool> microkernel_ = nullptr;
};

}  // namespace

extern const Kernel kPool = define<Pool>();

}  // namespace rushlight::kernels
