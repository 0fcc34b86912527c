// Steps that take positions from a tensor. Each position is checked where it is read.

#include "base/dtype.h"
#include "kernels/box.h"
#include "kernels/copy.h"
#include "kernels/loop.h"
#include "kernels/row_op.h"

namespace rushlight::kernels {
namespace {

bool check_index(Call& call, int64_t index, int64_t low, int64_t size) {
  if (low <= index && index < size) [[likely]]
    return true;
  call.fail(failure(ErrorKind::kInput, "index {} is out of range for an axis of size {}", index, size));
  return false;
}

/// `x` as a loop should see it when an index, and not the loop, moves along `axis`.
Tensor held_at_start(Tensor x, int64_t axis) {
  x.strides[axis] = 0;
  return x;
}

/// Whether `index` can address `x` along `axis`: on the other axes it must be no larger.
bool can_address(const Tensor& index, const Tensor& x, int64_t axis) {
  for (int other = 0; other < x.rank; ++other) {
    if (other != axis && index.sizes[other] > x.sizes[other]) return false;
  }
  return index.dtype == DType::kInt64 && index.rank == x.rank && is_axis(axis, x);
}

class WrapIndex : public steps::WrapIndex {
 public:
  Status bind(Binding& binding) {
    RL_EXPECT(same_type(binding.input(kIndex), binding.output()) && binding.output().dtype == DType::kInt64);
    size_ = binding.get(kSize);
    RL_EXPECT(size_ >= 0);
    least_ = binding.get(kOnlyCheck) ? 0 : -size_;
    loop_ = Loop({&binding.output(), &binding.input(kIndex)});
    return {};
  }

  void run(Call& call) const {
    call.for_ranges(loop_.count(), 2, [&](int64_t begin, int64_t end, int) {
      loop_.for_each(begin, end, [&](const Loop::Offsets& at) {
        const int64_t index = call.input(kIndex).as<int64_t>()[at[1]];
        if (check_index(call, index, least_, size_))
          call.output().as<int64_t>()[at[0]] = index < 0 ? index + size_ : index;
      });
    });
  }

 private:
  Loop loop_;
  int64_t least_;
  int64_t size_;
};

class Gather : public steps::Gather {
 public:
  Status bind(Binding& binding) {
    const Tensor& x = binding.input(kX);
    const Tensor& index = binding.input(kIndex);
    const Tensor& out = binding.output();
    axis_ = binding.get(kAxis);
    RL_EXPECT(can_address(index, x, axis_) && same_shape(index, out) && x.dtype == out.dtype);
    const Tensor start = held_at_start(x, axis_);
    loop_ = Loop({&out, &index, &start});
    return {};
  }

  void run(Call& call) const {
    with_word(size_of(call.output().dtype), [&]<class Word>(Word) {
      call.for_ranges(loop_.count(), 2, [&](int64_t begin, int64_t end, int) {
        loop_.for_blocks(begin, end, [&](const Loop::Offsets& at, int64_t length, int64_t rows) {
          gather_block<Word>(call, at, length, rows);
        });
      });
    });
  }

 private:
  template <class Word>
  void gather_block(Call& call, const Loop::Offsets& at, int64_t length, int64_t rows) const {
    const Tensor& x = call.input(kX);
    const int64_t size = x.sizes[axis_];
    const int64_t stride = x.strides[axis_];
    const auto steps_along = [&](int level) {
      return std::array{loop_.stride(0, level), loop_.stride(1, level), loop_.stride(2, level)};
    };
    const auto [out_step, index_step, x_step] = steps_along(0);
    const auto [out_row, index_row, x_row] = steps_along(1);
    Word* const out = call.output().as<Word>() + at[0];
    const int64_t* const indices = call.input(kIndex).as<int64_t>() + at[1];
    const Word* const source = x.as<Word>() + at[2];
    const bool moves_rows = out_step == 1 && index_step == 0 && x_step == 1;
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t i = 0; i < (moves_rows ? 1 : length); ++i) {
        const int64_t index = indices[row * index_row + i * index_step];
        if (!check_index(call, index, 0, size)) return;
        const Word* from = source + row * x_row + i * x_step + index * stride;
        Word* to = out + row * out_row + i * out_step;
        if (moves_rows) {
          move_bytes(reinterpret_cast<const std::byte*>(from), reinterpret_cast<std::byte*>(to),
                     length * int64_t{sizeof(Word)});
        } else {
          *to = *from;
        }
      }
    }
  }

  Loop loop_;
  int64_t axis_;
};

class Scatter : public steps::Scatter {
 public:
  Status bind(Binding& binding) {
    const Tensor& index = binding.input(kIndex);
    const Tensor& values = binding.input(kValues);
    const Tensor& out = binding.output();
    axis_ = binding.get(kAxis);
    RL_EXPECT(same_type(binding.input(kBase), out) && can_address(index, out, axis_));
    RL_EXPECT(same_shape(values, index) && values.dtype == out.dtype);
    lanes_ = Loop({&values, &index, &out}, ~axis_bit(axis_));
    const std::string_view kind = binding.get(kKind);
    return kind.empty() ? Status() : combine_.bind_binary(binding, kind, out.dtype);
  }

  void run(Call& call) const {
    const Tensor& base = call.input(kBase);
    const Tensor& index = call.input(kIndex);
    const Tensor& values = call.input(kValues);
    const Tensor& out = call.output();
    if (base.data != out.data) copy(call, base, out);
    const StridedSpan from(values, lanes_.stride(0));
    const StridedSpan to(out, lanes_.stride(2));
    // Threads divide the other axes, so repeated indices always meet in the same order.
    call.for_ranges(lanes_.count(), 2 * index.sizes[axis_], [&](int64_t begin, int64_t end, int) {
      lanes_.for_spans(begin, end, [&](const Loop::Offsets& at, int64_t length) {
        const int64_t together = lanes_.stride(1) == 0 ? length : 1;
        for (int64_t i = 0; i < index.sizes[axis_]; ++i) {
          for (int64_t lane = 0; lane < length; lane += together) {
            const int64_t target =
                index.as<int64_t>()[at[1] + i * index.strides[axis_] + lane * lanes_.stride(1)];
            if (!check_index(call, target, 0, out.sizes[axis_])) return;
            put(from.at(at[0] + i * values.strides[axis_]).skip(lane),
                to.at(at[2] + target * out.strides[axis_]).skip(lane), together);
          }
        }
      });
    });
  }

 private:
  void put(StridedSpan from, StridedSpan to, int64_t count) const {
    if (!combine_.bound()) return copy_span(from, to, count);
    combine_.apply(to, from, to, count);
  }

  Loop lanes_;
  int64_t axis_;
  RowOp combine_;
};

}  // namespace

extern const Kernel kWrapIndex = define<WrapIndex>();
extern const Kernel kGather = define<Gather>();
extern const Kernel kScatter = define<Scatter>();

}  // namespace rushlight::kernels
