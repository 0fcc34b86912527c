#include "compiler/quantize/trial.h"

#include "compiler/quantize/simulation.h"
#include "compiler/write/file.h"
#include "ir/ops.h"
#include "ir/rewrite.h"

namespace rushlight::compiler {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

struct BoundTap {
  const Trial::Listener* listener;
  int64_t number;
};

void add_taps(Graph& graph, Block& block, const std::multimap<const Node*, Taps::value_type>& taps) {
  for (auto position = block.nodes.begin(); position != block.nodes.end();) {
    Node& node = *position++;
    for (Block& inner : node.blocks) add_taps(graph, inner, taps);
    const Cursor cursor(graph, block, position, node.origin);
    for (auto [entry, end] = taps.equal_range(&node); entry != end; ++entry)
      emit(kTap, {entry->second.second}, {DType::kBool}, {{steps::Tap::kNumber, entry->second.first}});
  }
}

void remove_taps(Block& block) {
  block.nodes.remove_if([](const Node& node) { return node.is(kTap); });
  for (Node& node : block.nodes) std::ranges::for_each(node.blocks, remove_taps);
}

Program compile_copies(std::list<Graph>& methods, const List<Taps>& taps, const StandIns& stand_ins) {
  std::list<Graph> copies;
  for (Graph& method : methods) {
    std::multimap<const Node*, Taps::value_type> by_node;
    for (const Taps::value_type& tap : taps[std::ssize(copies)]) by_node.emplace(&tap.second.node(), tap);
    add_taps(method, method.body, by_node);
    copy_graph(method, copies.emplace_back());
    remove_taps(method.body);
    stand_ins.place(copies.back());
  }

  stand_ins.lower(copies);
  return Program(write_file(copies));
}

}  // namespace

Trial::TapKernel::TapKernel(const Listener& listener)
    : Kernel{kTap.name, {1}, sizeof(BoundTap)}, listener(listener) {
  bind = [](const Kernel& kernel, void* state, kernels::Binding& binding) {
    new (state) BoundTap{&static_cast<const TapKernel&>(kernel).listener, binding.get(steps::Tap::kNumber)};
    return Status();
  };
  run = [](const void* state, kernels::Call& call) {
    const auto& tap = *static_cast<const BoundTap*>(state);
    if (call.input(0).element_count() > 0) (*tap.listener)(tap.number, call.input(0), call);
  };
}

Trial::Trial(std::list<Graph>& methods, const List<Taps>& taps, const StandIns& stand_ins)
    : microkernels_(simulated_microkernels()),
      model_(compile_copies(methods, taps, stand_ins), {.delegates = stand_ins.delegates, .seed = 0},
             {&kernel_, {microkernels_}}) {}

}  // namespace rushlight::compiler
