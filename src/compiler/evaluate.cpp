#include "compiler/evaluate.h"

#include "compiler/passes/passes.h"
#include "host/program.h"
#include "host/thread_pool.h"
#include "ir/ops.h"
#include "ir/rewrite.h"
#include "os/heap.h"

namespace rushlight::compiler {

void compute(const ir::Graph& graph, const List<Weight>& weights, const List<std::byte*>& destinations) {
  List<const ir::Node*> sources;
  const Bytes plan_bytes = write_plan(schedule_weights(graph, weights, sources));
  const plan::Plan* plan = nullptr;
  throw_if_failed(format::open_plan(plan_bytes.span, plan));

  static const int kThreads = host::ThreadPool::default_count();
  host::ThreadPool pool(kThreads);
  const runtime::Environment environment{
      .memory = &os::heap(), .operators = runtime::all_operators(), .threads = &pool};
  runtime::Executor executor;
  host::throw_if_failed(executor.load(*plan, {}, {}, environment), executor);
  const List<Bytes> data = sources.map([](const ir::Node* source) { return os::aligned(source->data); });
  const List<Tensor> inputs = ir::range(0, sources.size()).map([&](int64_t i) {
    const ir::Type& type = sources[i]->outputs[0];
    return Tensor::contiguous(const_cast<std::byte*>(data[i].data()), type.dtype,
                              type.shape.map([](const ir::Size& size) { return size.constant(); }));
  });
  host::throw_if_failed(executor.set_inputs(inputs), executor);
  for (int64_t i = 0; i < destinations.size(); ++i) executor.set_output(i, destinations[i]);
  host::throw_if_failed(executor.run(), executor);
}

bool holds_everywhere(ir::Value condition) {
  return evaluate(condition).text().find('\0') == std::string_view::npos;
}

Bytes evaluate(ir::Value value) {
  if (value.node().is(ir::kConstant)) return os::aligned(value.node().data);
  ir::Graph graph{.output_count = 1};
  {
    const ir::Cursor cursor(graph, graph.body, graph.body.nodes.end(), nullptr);
    add_node(ir::kYield, ir::copy_with_ancestors({value}), {});
  }
  rewrite(graph, {decomposition()});
  const int64_t bytes = value.type().bytes().constant();
  const os::Allocation memory(bytes);
  compute(graph, {{graph.body.results()[0], all_axes(value)}}, {memory.data()});
  return memory.first(bytes);
}

bool is_symmetric(const ir::Node& dequantize) {
  const ir::Value zero_point = dequantize.inputs[steps::Conversion::kZeroPoint];
  return literal_of(zero_point) == 0 || holds_everywhere(equal(zero_point, 0));
}

ir::Value scales_of(const ir::Node& dequantize) {
  const ir::Value scales = dequantize.inputs[steps::Conversion::kScale];
  return scales.rank() == 0 ? reshape(scales, ir::Shape(dequantize.outputs[0].shape.size(), 1)) : scales;
}

Bytes as_nibbles(const Bytes& bytes) {
  const std::string_view wide = bytes.text();
  std::string packed((wide.size() + 1) / 2, '\0');
  for (size_t i = 0; i < wide.size(); ++i)
    packed[i / 2] = static_cast<char>(packed[i / 2] | (wide[i] & 15) << (i % 2 * 4));
  return Bytes::holding(std::move(packed));
}

}  // namespace rushlight::compiler
