#pragma once

#include "steps/definition.h"
#include "steps/packing.h"

namespace rushlight::steps {

/// One layer of PyTorch's LSTM, GRU or plain RNN in float32, over one or more times. The kinds are "lstm",
/// "gru", "tanh" and "relu". It gives the hidden states [time, batch, H], and for an LSTM the last cell
/// state.
///
/// `projected` is the inputs after their weights and bias, as [time, batch, gates * H]. The hidden weights
/// are packed as [gates, ceil(H / kPanel), H, kPanel], or in lines of 16-bit floats. The first states are
/// [batch, H].
struct Recurrence : WithKind {
  enum Input : uint8_t { kProjected, kWeight, kHidden, kBias, kCell };
  static Cost cost(const Shapes& shapes) { return {count(shapes[kProjected]) * length(shapes.result, -1)}; }
  static constexpr Definition kStep{.name = "recurrence",
                                    .inputs = {{"projected", Need::kRows},
                                               {"weight", Need::kRowMajor},
                                               {"hidden", Need::kRows},
                                               {"bias", Need::kRowMajor, kOptional},
                                               {"cell", Need::kRows, kOptional}},
                                    .results = 2,
                                    .order = Order::kRowMajor,
                                    .cost = cost};
};

#define RL_SEQUENCE_STEPS(X) X(Recurrence)

}  // namespace rushlight::steps
