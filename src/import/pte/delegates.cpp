#include "import/pte/delegates.h"

#include "ir/strides.h"

namespace rushlight::import::pte {

std::string_view our_delegate_for(std::string_view backend) {
  for (const auto& [theirs, ours] : kSharedBackends) {
    if (theirs == backend) return ours;
  }
  return {};
}

std::string_view compile_spec(const schema::Delegate& delegate, std::string_view key) {
  for (const schema::Option* option : items(delegate.options())) {
    if (text_of(option->key()) == key && option->value() != nullptr)
      return {reinterpret_cast<const char*>(option->value()->data()), option->value()->size()};
  }
  return {};
}

void import_partition(const File& file, const schema::Method& method, const schema::DelegateCall& call,
                      Values& values) {
  const schema::Delegate& theirs = *item(method.delegates(), call.delegate());
  const std::string_view delegate = our_delegate_for(text_of(theirs.backend()));
  const auto [payload, options, state] =
      delegate == "ethos-u" ? read_ethos_u(file, theirs) : Delegated{file.payload(theirs)};
  const ir::Ints arguments = items(call.values());
  // Only the payload says how many are outputs, and the delegate checks this count against it.
  int64_t input_count = arguments.size();
  while (input_count > 0 && values.is_unset(arguments[input_count - 1])) --input_count;
  if (input_count == arguments.size()) malformed("it has no output");
  if (!std::ranges::all_of(arguments, [&](int64_t index) { return values.is_static(index); }))
    unsupported("its sizes vary");

  const ir::Cursor& cursor = ir::Cursor::current();
  ir::Partition partition{.target = std::string(delegate), .calls = {cursor.origin}};
  ir::Values inputs{ir::constant(payload, {DType::kUint8, {payload.size()}})};
  List<ir::Type> types;
  for (const int64_t index : arguments.before(input_count)) {
    partition.inputs.push_back({fmt::format("input{}", partition.inputs.size())});
    inputs.push_back(permute(values.read(index).tensor, values.order(index)));
  }
  for (const int64_t index : arguments.from(input_count)) {
    partition.outputs.push_back({ir::output_name(partition.outputs.size())});
    const ir::Type type = values.type(index);
    types.push_back({type.dtype, type.shape.take(values.order(index))});
  }
  Value* const kept = state.size() > 0 ? &values.state_of_delegate(call.delegate(), state) : nullptr;
  if (kept != nullptr) {
    partition.inputs.push_back({kStatePort});
    partition.outputs.push_back({kStatePort});
    inputs.push_back(*kept);
    types.push_back(kept->type());
  }
  const ir::Values results = add_node(ir::kDelegate, inputs, types,
                                      {{steps::Delegation::kBackend, delegate},
                                       {steps::Delegation::kOptions, options},
                                       {ir::kPartitionNumber, cursor.graph.partitions.size()}})
                                 .results();
  if (kept != nullptr) *kept = results[-1];
  cursor.graph.partitions.push_back(partition);
  for (int64_t i = 0; const int64_t index : arguments.from(input_count))
    values.write_tensor(index, permute(results[i++], ir::inverse(values.order(index))));
}

}  // namespace rushlight::import::pte
