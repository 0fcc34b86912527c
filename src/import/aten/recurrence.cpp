#include "import/aten/common.h"

namespace rushlight::import::aten {
namespace {

/// "lstm", "gru", "tanh" or "relu".
std::string_view cell_kind(const Call& call) {
  const std::string_view name =
      call.name.starts_with("rnn_") ? call.name.substr(call.name.find('_') + 1) : call.name;
  return name.substr(0, name.find('_'));
}

/// Over [time, batch, features]. Each part of `state` has one slice for each layer and direction, and
/// `parameters` are in the same order. `lengths` [batch] is null if every sequence fills the time.
Values recurrent_layers(Value x, Value lengths, const Values& state, const Values& parameters,
                        bool has_biases, int64_t layers, double chance_of_drop, bool bidirectional,
                        std::string_view kind) {
  const int64_t directions = bidirectional ? 2 : 1;
  if (layers <= 0 || layers > parameters.size())
    malformed("{} weights do not make {} layers", parameters.size(), layers);
  const int64_t each = parameters.size() / (layers * directions);
  require(less(0, x.size(0)), "a recurrent layer needs a sequence of at least one step");
  const auto at_times = [](Value sequence, Value times) {
    return gather(sequence, 0, expand(unsqueeze(times, -1), times.shape() + Shape{sequence.size(-1)}));
  };
  const Value time = lengths ? unsqueeze(iota(x.size(0)), 1) : Value();
  const auto reversed = [&](Value sequence) {
    return lengths ? at_times(sequence, maximum(lengths - 1 - time, 0)) : flip(sequence, 0);
  };
  List<Values> last(state.size());
  for (int64_t layer = 0; layer < layers; ++layer) {
    x = dropout(x, chance_of_drop, layer > 0);
    Values sequences;
    for (const int64_t cell : range(layer * directions, (layer + 1) * directions)) {
      const Values own = parameters.from(cell * each).before(each);
      const CellWeights weights{own[0], own[1], has_biases ? own[2] : Value(), has_biases ? own[3] : Value(),
                                each % 2 == 1 ? own[-1] : Value()};
      const bool is_backward = cell % directions == 1;
      Values results = recurrent(kind, is_backward ? reversed(x) : x,
                                 state.map([&](Value part) { return pick(part, 0, cell); }), weights,
                                 lengths ? time >= lengths : Value());
      if (lengths) results[0] = pick(at_times(results[-1], unsqueeze(lengths - 1, 0)), 0, 0);
      for (int64_t part = 0; part < state.size(); ++part) last[part].push_back(results[part]);
      sequences.push_back(is_backward ? reversed(results[-1]) : results[-1]);
    }
    x = concat(sequences, -1);
  }
  return Values{x} + last.map([](const Values& parts) { return stack(parts, 0); });
}

Values over_padded(Value x, const Values& state, const Values& parameters, bool has_biases, int64_t layers,
                   double chance_of_drop, bool drops, bool bidirectional, bool batch_first,
                   const Call& call) {
  const auto turned = [&](Value y) { return batch_first ? transpose(y, 0, 1) : y; };
  const Values results = recurrent_layers(turned(x), {}, state, parameters, has_biases, layers,
                                          drops ? chance_of_drop : 0, bidirectional, cell_kind(call));
  return results.with(0, turned(results[0]));
}

/// `rows` has, for each time, a row for each of the first `counts[time]` sequences.
Values over_packed(Value rows, Value counts, const Values& state, const Values& parameters, bool has_biases,
                   int64_t layers, double chance_of_drop, bool drops, bool bidirectional, const Call& call) {
  const Value is_real = iota(state[0].size(1)) < unsqueeze(counts, 1);
  const Value seen = cumulate("add", to_index(flatten(is_real)), 0);
  const Values results = recurrent_layers(take(rows, 0, reshape(seen - 1, is_real.shape())),
                                          sum(to_index(is_real), {0}), state, parameters, has_biases, layers,
                                          drops ? chance_of_drop : 0, bidirectional, cell_kind(call));
  return results.with(0, take(flatten(results[0], 0, 1), 0, search(seen, iota(rows.size(0)), true)));
}

}  // namespace

void define_recurrence(Table& t) {
  t.math(
      "lstm|gru|rnn_tanh|rnn_relu(data, batch_sizes, hx, params, has_biases, num_layers, dropout, train, "
      "bidirectional)",
      over_packed);
  t.math(
      "lstm|gru|rnn_tanh|rnn_relu(self, hx, params, has_biases, num_layers, dropout, train, bidirectional, "
      "batch_first)",
      over_padded);
  t.math("lstm_cell|gru_cell|rnn_tanh_cell|rnn_relu_cell(self, hx, w_ih, w_hh, b_ih=None, b_hh=None)",
         [](Value x, const Values& state, Value input, Value hidden, Value input_bias, Value hidden_bias,
            const Call& call) {
           return recurrent_step(cell_kind(call), linear(x, input, input_bias), state,
                                 {.hidden = hidden, .hidden_bias = hidden_bias});
         });
}

}  // namespace rushlight::import::aten
