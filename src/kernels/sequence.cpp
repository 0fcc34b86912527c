// Steps in which the order of the elements along the last axis matters.

#include <cmath>

#include "base/dtype.h"
#include "kernels/loop.h"
#include "kernels/row_op.h"
#include "kernels/selection.h"
#include "kernels/top_k.h"

namespace rushlight::kernels {
namespace {

/// Calls `body` with a type that holds every value of `dtype` exactly, and that type's `DType`.
template <class Body>
void with_wide_type(DType dtype, Body body) {
  if (is_float(dtype)) return body(double{}, DType::kFloat64);
  return body(int64_t{}, DType::kInt64);
}

/// Hoare's selection with the median of three as pivot. Among equal elements it finds the one that PyTorch's
/// `kthvalue` does, which `std::nth_element` does not.
template <class T, class Before>
void quickselect(T* items, int64_t place, int64_t count, Before before) {
  const auto order = [&](int64_t a, int64_t b) {
    if (before(items[b], items[a])) std::swap(items[a], items[b]);
  };
  int64_t left = 0;
  int64_t right = count - 1;
  while (right > left + 1) {
    std::swap(items[(left + right) / 2], items[left + 1]);
    order(left + 1, right);
    order(left, right);
    order(left + 1, left);
    int64_t up = left + 2;
    int64_t down = right - 1;
    for (;; std::swap(items[up++], items[down--])) {
      while (before(items[up], items[left])) ++up;
      while (before(items[left], items[down])) --down;
      if (down < up) break;
    }
    std::swap(items[left], items[down]);
    if (down <= place) left = up;
    if (down >= place) right = down - 1;
  }
  if (right > left) order(left, right);
}

class Sort : public steps::Sort {
 public:
  Status bind(Binding& binding) {
    const Tensor& x = binding.input(kX);
    const Tensor& out = binding.output();
    last_ = x.rank - 1;
    RL_EXPECT(x.rank >= 1 && same_shape_but_for(last_, x, out) && out.dtype == DType::kInt64 &&
              x.dtype != DType::kComplex64);
    RL_REQUIRE(out.sizes[last_] <= x.sizes[last_], kInput, "cannot choose {} of {} elements",
               out.sizes[last_], x.sizes[last_]);
    descending_ = binding.get(kDescending);
    nan_first_ = binding.get(kNanFirst) || descending_;
    constexpr std::string_view kMethods[] = {"stable", "introsort", "top", "top_unordered", "quickselect"};
    const auto* method = std::ranges::find(kMethods, binding.get(kMethod));
    RL_REQUIRE(method != std::end(kMethods), kUnsupported, "there is no sorting method '{}'",
               binding.get(kMethod));
    method_ = static_cast<Method>(method - kMethods);
    filters_ = !kIsSmallBuild && x.dtype == DType::kFloat32 && x.sizes[last_] <= UINT32_MAX &&
               (method_ == Method::kTop || method_ == Method::kStable);
    rows_ = Loop({&x, &out}, axes_below(last_));
    entries_ = binding.reserve_per_thread(Checked(x.sizes[last_]) * sizeof(Entry<double>));
    return {};
  }

  void run(Call& call) const {
    const Tensor& x = call.input(kX);
    const Tensor& out = call.output();
    const int64_t length = x.sizes[last_];
    with_wide_type(x.dtype, [&]<class T>(T, DType wide) {
      call.for_ranges(rows_.count(), 16 * length, [&](int64_t begin, int64_t end, int thread) {
        auto* entries = call.scratch<Entry<T>>(entries_, thread);
        rows_.for_each(begin, end, [&](const Loop::Offsets& at) {
          if (filters_ && top_k({x.as<float>() + at[0], x.strides[last_], length, descending_,
                                 method_ == Method::kStable},
                                {out.as<int64_t>() + at[1], out.strides[last_], out.sizes[last_]},
                                call.scratch<uint64_t>(entries_, thread)))
            return;
          copy_span(StridedSpan(x, x.strides[last_]).at(at[0]), StridedSpan(&entries->value, wide, 2),
                    length);
          for (int64_t i = 0; i < length; ++i) entries[i].position = i;
          choose(entries, out.sizes[last_], length);
          copy_span(StridedSpan(&entries->position, DType::kInt64, 2),
                    StridedSpan(out, out.strides[last_]).at(at[1]), out.sizes[last_]);
        });
      });
    });
  }

 private:
  enum class Method : uint8_t { kStable, kIntrosort, kTop, kTopUnordered, kQuickselect };

  template <class T>
  struct Entry {
    T value;
    int64_t position;
  };

  template <class T>
  void choose(Entry<T>* entries, int64_t wanted, int64_t length) const {
    const auto before = [this](const Entry<T>& a, const Entry<T>& b) {
      if (a.value < b.value) return !descending_;
      if (a.value > b.value) return descending_;
      if (std::isnan(a.value) != std::isnan(b.value)) return std::isnan(a.value) == nan_first_;
      return method_ == Method::kStable && a.position < b.position;
    };
    if (method_ == Method::kIntrosort) return std::sort(entries, entries + length, before);
    if (method_ == Method::kQuickselect) return quickselect(entries, wanted - 1, length, before);
    // This is where PyTorch changes method too.
    if (wanted * 64 <= length || (method_ == Method::kStable && wanted == 1))
      return std::partial_sort(entries, entries + wanted, entries + length, before);
    std::nth_element(entries, entries + wanted - 1, entries + length, before);
    if (method_ != Method::kTopUnordered) std::sort(entries, entries + wanted - 1, before);
  }

  int last_;
  bool descending_;
  bool nan_first_;
  bool filters_;
  Method method_;
  Loop rows_;
  Scratch entries_;
};

class Search : public steps::Search {
 public:
  Status bind(Binding& binding) {
    const Tensor& sorted = binding.input(kSorted);
    const Tensor& values = binding.input(kValues);
    const Tensor& out = binding.output();
    last_ = out.rank - 1;
    RL_EXPECT(out.rank >= 1 && same_shape(values, out) && same_shape_but_for(last_, sorted, out));
    RL_EXPECT(out.dtype == DType::kInt64 && values.dtype == sorted.dtype &&
              values.dtype == compute_type(values.dtype));
    right_ = binding.get(kRight);
    Tensor row_start = sorted;
    row_start.strides[last_] = 0;
    loop_ = Loop({&out, &values, &row_start});
    return {};
  }

  void run(Call& call) const {
    const Tensor& sorted = call.input(kSorted);
    with_compute_type(sorted.dtype, [&]<class T>(T) {
      call.for_ranges(loop_.count(), 32, [&](int64_t begin, int64_t end, int) {
        loop_.for_each(begin, end, [&](const Loop::Offsets& at) {
          const T value = call.input(kValues).as<T>()[at[1]];
          int64_t low = 0;
          for (int64_t high = sorted.sizes[last_]; low < high;) {
            const int64_t middle = low + (high - low) / 2;
            const T element = sorted.as<T>()[at[2] + middle * sorted.strides[last_]];
            if (right_ ? element > value : element >= value) {
              high = middle;
            } else {
              low = middle + 1;
            }
          }
          call.output().as<int64_t>()[at[0]] = low;
        });
      });
    });
  }

 private:
  int last_;
  bool right_;
  Loop loop_;
};

class Cumulate : public steps::Cumulate {
 public:
  Status bind(Binding& binding) {
    const Tensor& x = binding.input(kX);
    RL_EXPECT(x.rank >= 1 && same_type(x, binding.output()) && x.dtype != DType::kComplex64);
    last_ = x.rank - 1;
    rows_ = Loop({&x, &binding.output()}, axes_below(last_));
    const std::string_view kind = binding.get(kKind);
    adds_ = kind == "add";
    return combine_.bind_binary(binding, kind, is_float(x.dtype) ? DType::kFloat64 : DType::kInt64);
  }

  void run(Call& call) const {
    const Tensor& x = call.input(kX);
    const StridedSpan from(x, x.strides[last_]);
    const StridedSpan to(call.output(), call.output().strides[last_]);
    with_wide_type(x.dtype, [&]<class T>(T, DType wide) {
      call.for_ranges(rows_.count(), 4 * x.sizes[last_], [&](int64_t begin, int64_t end, int) {
        rows_.for_each(begin, end, [&](const Loop::Offsets& at) {
          run_row<T>(from.at(at[0]), to.at(at[1]), wide, x.sizes[last_]);
        });
      });
    });
  }

 private:
  template <class T>
  void run_row(StridedSpan from, StridedSpan to, DType wide, int64_t length) const {
    T chunk[RowOp::kChunk + 1];  // The first element carries the result so far.
    const StridedSpan running(chunk, wide);
    for (int64_t done = 0; done < length; done += RowOp::kChunk) {
      const int64_t count = std::min(RowOp::kChunk, length - done);
      copy_span(from.skip(done), running.at(1), count);
      for (int64_t i = done == 0 ? 2 : 1; i <= count; ++i) {
        if (adds_) {
          chunk[i] = multiply_add<T>(chunk[i], 1, chunk[i - 1]);
        } else {
          combine_.apply(running.at(i - 1), running.at(i), running.at(i), 1);
        }
      }
      copy_span(running.at(1), to.skip(done), count);
      chunk[0] = chunk[count];
    }
  }

  int last_;
  bool adds_;
  Loop rows_;
  RowOp combine_;
};

}  // namespace

extern const Kernel kSort = define<Sort>();
extern const Kernel kSearch = define<Search>();
extern const Kernel kCumulate = define<Cumulate>();

}  // namespace rushlight::kernels
