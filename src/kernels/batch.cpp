// The kernels that ask a batch for its rows, and for their recurrent state.

#include "kernels/batch.h"

#include <numeric>

#include "kernels/copy.h"

namespace rushlight::kernels {
namespace {

bool is_integer_vector(const Tensor& x) {
  return x.dtype == DType::kInt64 && x.rank == 1 && x.is_contiguous();
}
bool is_one_integer(const Tensor& x) { return x.dtype == DType::kInt64 && x.element_count() == 1; }

class RowPositions : public steps::RowPositions {
 public:
  static Status bind(Binding& binding) {
    RL_EXPECT(is_one_integer(binding.input(kFirst)) && is_integer_vector(binding.output()));
    return {};
  }

  static void run(Call& call) {
    const std::span out(call.output().as<int64_t>(), call.output().sizes[0]);
    const Batch* batch = paged_batch(call);
    if (batch == nullptr)
      return std::iota(out.begin(), out.end(), std::min(*call.input(kFirst).as<int64_t>(), kMaxCount));
    if (batch->positions.size() != out.size()) return call.fail(missing_page(std::ssize(out)));
    std::ranges::copy(batch->positions, out.begin());
  }
};

class WantedRows : public steps::WantedRows {
 public:
  static Status bind(Binding& binding) {
    RL_EXPECT(is_integer_vector(binding.output()) && binding.output().sizes[0] == 1 + steps::kMostWantedRows);
    return {};
  }

  static void run(Call& call) {
    const int64_t last = call.input(kPositions).element_count() - 1;
    const Batch* batch = paged_batch(call);
    const std::span<const int64_t> rows = batch != nullptr ? batch->wanted_rows : std::span(&last, 1);
    auto* out = call.output().as<int64_t>();
    out[0] = std::ssize(rows);
    std::copy_n(rows.begin(), std::min(out[0], steps::kMostWantedRows), out + 1);
  }
};

/// What both steps of recurrent state check.
Status bind_state(const Binding& binding) {
  using enum steps::StateRead::Input;
  const Tensor& state = binding.input(kState);
  RL_EXPECT(same_type(state, binding.output()) && state.is_contiguous() && binding.output().is_contiguous());
  RL_EXPECT(is_integer_vector(binding.input(kPositions)) && is_one_integer(binding.input(kRow)));
  return {};
}

/// The state after the token that is `back` places before the row's. It has no data if there is no such
/// token, or if the call has failed.
Tensor state_at(Call& call, int64_t back, const Tensor& unbatched) {
  using enum steps::StateRead::Input;
  const Tensor& positions = call.input(kPositions);
  const int64_t row = *call.input(kRow).as<int64_t>();
  Tensor state = unbatched;
  if (row < 0 || row >= positions.sizes[0]) {
    call.fail(failure(ErrorKind::kFormat, "there is no row {}", row));
    state.data = nullptr;
  } else if (const int64_t position = positions.as<int64_t>()[row]; position < back) {
    state.data = nullptr;
  } else if (const Batch* batch = paged_batch(call)) {
    const int64_t part = batch->find_part(call.input(kState), static_cast<int64_t>(state.byte_count()));
    state.data = batch->page(part, row, position - back);
    if (state.data == nullptr) call.fail(missing_page(position - back));
  }
  return state;
}

class StateRead : public steps::StateRead {
 public:
  static Status bind(Binding& binding) { return bind_state(binding); }

  static void run(Call& call) {
    const Tensor state = state_at(call, 1, call.input(kState));
    if (state.data != nullptr) return copy(call, state, call.output());
    std::fill_n(call.output().as<std::byte>(), state.byte_count(), std::byte{0});
  }
};

class StateWrite : public steps::StateWrite {
 public:
  static Status bind(Binding& binding) {
    RL_EXPECT(same_type(binding.input(kX), binding.output()));
    return bind_state(binding);
  }

  static void run(Call& call) {
    const Tensor state = state_at(call, 0, call.output());
    if (state.data != nullptr) copy(call, call.input(kX), state);
  }
};

}  // namespace

extern const Kernel kRowPositions = define<RowPositions>();
extern const Kernel kWantedRows = define<WantedRows>();
extern const Kernel kStateRead = define<StateRead>();
extern const Kernel kStateWrite = define<StateWrite>();

}  // namespace rushlight::kernels
