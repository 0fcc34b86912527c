#pragma once

// The steps that let one run of a language model serve several conversations. Each token is a row. A run
// without a `kernels::Batch` has one conversation, whose caches are the method's own state.

#include "steps/integer.h"

namespace rushlight::steps {

/// The most rows that one run gives logits for.
inline constexpr int64_t kMostWantedRows = 32;

/// The position of each row, as int64 [rows]. Without a batch they count up from `first`.
struct RowPositions {
  enum Input : uint8_t { kFirst };
  static constexpr Definition kStep{
      .name = "row_positions", .inputs = {{"first"}}, .order = Order::kRowMajor};
};

/// How many rows need logits, and then their numbers, as int64 [1 + kMostWantedRows]. Without a batch it is
/// the last row alone.
struct WantedRows {
  enum Input : uint8_t { kPositions };
  static constexpr Definition kStep{
      .name = "wanted_rows", .inputs = {{"positions"}}, .order = Order::kRowMajor};
};

/// The recurrent state that the token before this row's left. At position 0 it is zeros.
struct StateRead {
  enum Input : uint8_t { kState, kPositions, kRow };
  static constexpr Definition kStep{.name = "state_read",
                                    .inputs = {{"state", Need::kRowMajor}, {"positions"}, {"row"}},
                                    .order = Order::kRowMajor};
};

/// The recurrent state, once this row's token has left `x` in it.
struct StateWrite {
  enum Input : uint8_t { kState, kPositions, kRow, kX };
  static constexpr Definition kStep{
      .name = "state_write",
      .inputs = {{"state", Need::kRowMajor, kUpdated}, {"positions"}, {"row"}, {"x"}},
      .order = Order::kRowMajor};
};

/// out[i] = x[i] @ weight[expert[i]], for `x` as [rows, depth]. Each expert's weights are packed as those of
/// a `Matmul`.
struct ExpertMatmul : WithArithmetic, WithScaledWeights {
  enum Input : uint8_t { kX, kWeight, kExpert };
  static Cost cost(const Shapes& shapes) {
    return {.multiply_adds = Matmul::cost(shapes).multiply_adds,
            .reads = {1, std::min(count(shapes[kExpert]) / length(shapes[kWeight], 0), 1.0), 1}};
  }
  static constexpr Definition kStep{
      .name = "expert_matmul",
      .inputs = {{"x", Need::kRows}, {"weight", Need::kRowMajor}, {"expert", Need::kRowMajor}},
      .order = Order::kRowMajor,
      .cost = cost};
};

/// The same, where each expert's weights are those of a `BlockMatmul`. Neighbouring rows that have one expert
/// read it once.
struct ExpertBlockMatmul : InBlocks {
  enum Input : uint8_t { kX, kWeight, kExpert };
  static Cost cost(const Shapes& shapes) {
    Cost in_float = ExpertMatmul::cost(shapes);
    in_float.is_in_integers = true;
    return in_float;
  }
  static constexpr Definition kStep{
      .name = "expert_block_matmul",
      .inputs = {{"x", Need::kRows}, {"weight", Need::kRowMajor}, {"expert", Need::kRowMajor}},
      .order = Order::kRowMajor,
      .cost = cost};
};

#define RL_BATCH_STEPS(X) \
  X(RowPositions) X(WantedRows) X(StateRead) X(StateWrite) X(ExpertMatmul) X(ExpertBlockMatmul)

}  // namespace rushlight::steps
