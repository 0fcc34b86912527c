#include <unordered_map>

#include "compiler/schedule/schedule.h"
#include "format/container.h"
#include "io/arrays/npy.h"
#include "ir/control.h"

namespace rushlight::compiler {
namespace {

using flatbuffers::Offset;
using ir::Size;

class PlanWriter {
 public:
  explicit PlanWriter(const Schedule& schedule) : schedule_(schedule) {
    for (const ir::Symbol& symbol : schedule.symbols)
      symbol_numbers_.emplace(symbol.name, symbol_numbers_.size());
  }

  Bytes write() {
    const auto symbols = tables(schedule_.symbols, &PlanWriter::symbol);
    const auto steps = tables(schedule_.steps, &PlanWriter::step);
    const auto inputs = tables(schedule_.inputs, &PlanWriter::input);
    const auto outputs = tables(ir::range(0, schedule_.outputs.size()), &PlanWriter::output);
    const auto outline = tables(schedule_.outline.calls, &PlanWriter::call);
    const auto labels = tables(schedule_.label_locations, &PlanWriter::label);
    const auto samples = tables(schedule_.samples, &PlanWriter::sample);
    const auto float_calls = tables(schedule_.float_calls, &PlanWriter::note);
    const auto cpu_calls = tables(schedule_.cpu_calls, &PlanWriter::note);
    ir::Ints delegated = ir::range(0, schedule_.steps.size());
    std::erase_if(delegated, [this](int64_t step) { return schedule_.steps[step].partition < 0; });
    const auto partitions = tables(delegated, &PlanWriter::partition);
    const auto buffers = structs(schedule_.buffers.map([this](const Buffer& buffer) {
      const bool is_shared = buffer.region == plan::Region::Constant || buffer.region == plan::Region::State;
      return plan::Buffer(buffer.offset, size(buffer.bytes), is_shared ? 0 : buffer.index, buffer.region);
    }));
    const auto sizes = structs(sizes_);
    const auto views = builder_.CreateVector(views_);
    const auto origins = builder_.CreateVector(origins_);
    const auto initial_state = structs(schedule_.initial_state);
    const auto language = nested(schedule_.language);
    const auto task = nested(schedule_.task);
    // So that `weights_id` and the checksums can be set in place.
    builder_.ForceDefaults(true);
    plan::FinishPlanBuffer(
        builder_, CreatePlan(builder_, format::kPlanVersion, symbols, sizes, buffers, views, steps, origins,
                             inputs, outputs, schedule_.arena_bytes, schedule_.heap_slots,
                             schedule_.state_bytes, initial_state, text(schedule_.structure), float_calls,
                             partitions, cpu_calls, 0, language, outline, labels, samples, 0, 0, 0, task));
    return Bytes::holding(
        std::vector<uint8_t>(builder_.GetBufferPointer(), builder_.GetBufferPointer() + builder_.GetSize()));
  }

 private:
  // Each of these is called in a statement of its own, so that the bytes do not depend on the order in which
  // a C++ compiler evaluates arguments.
  Offset<flatbuffers::String> text(const std::string& text) { return builder_.CreateSharedString(text); }

  Offset<flatbuffers::Vector<uint8_t>> nested(const Bytes& buffer) {
    if (buffer.size() == 0) return 0;
    builder_.ForceVectorAlignment(buffer.size(), 1, sizeof(int64_t));
    return builder_.CreateVector(reinterpret_cast<const uint8_t*>(buffer.data()), buffer.size());
  }

  template <class T>
  Offset<flatbuffers::Vector<const T*>> structs(const List<T>& items) {
    static const T kNone{};
    return builder_.CreateVectorOfStructs(items.empty() ? &kNone : items.data(), items.size());
  }

  template <class T, class Table>
  Offset<flatbuffers::Vector<Offset<Table>>> tables(const List<T>& items,
                                                    Offset<Table> (PlanWriter::*write_one)(const T&)) {
    return builder_.CreateVector(items.map([&](const T& item) { return (this->*write_one)(item); }));
  }

  Offset<flatbuffers::Vector<uint32_t>> size_list(const ir::Shape& list) {
    return builder_.CreateVector(list.map([this](const Size& one) { return size(one); }));
  }

  uint32_t operation(SizeOp op, int64_t a, uint32_t b = 0) {
    const auto [entry, is_new] = size_numbers_.try_emplace({op, a, b}, sizes_.size());
    if (is_new) sizes_.emplace_back(a, b, static_cast<uint8_t>(op));
    return entry->second;
  }

  uint32_t atom(const Size::Atom& atom) {
    if (atom.op == SizeOp::kSymbol) return operation(atom.op, symbol_numbers_.at(atom.symbol.name));
    const uint32_t a = size(atom.a);
    return operation(atom.op, a, size(atom.b));
  }

  uint32_t size(const Size& polynomial) {
    uint32_t sum = operation(SizeOp::kConstant, polynomial.offset());
    for (const Size::Term& term : polynomial.terms()) {
      uint32_t product = operation(SizeOp::kConstant, term.coefficient);
      for (const auto& factor : term.factors) product = operation(SizeOp::kMul, product, atom(*factor));
      sum = operation(SizeOp::kAdd, sum, product);
    }
    return sum;
  }

  Offset<plan::Symbol> symbol(const ir::Symbol& symbol) {
    return plan::CreateSymbol(builder_, text(symbol.name), symbol.low, symbol.high,
                              static_cast<int32_t>(symbol.input), symbol.axis, symbol.scale, symbol.offset);
  }

  Offset<plan::View> view_table(const View& view) {
    const auto shape = size_list(view.shape);
    const auto strides = size_list(view.strides);
    return plan::CreateView(builder_, view.buffer, static_cast<uint8_t>(view.dtype), shape, strides,
                            size(view.offset));
  }

  int32_t view(const View& view) {
    if (view.buffer < 0) return -1;
    views_.push_back(view_table(view));
    return static_cast<int32_t>(views_.size() - 1);
  }

  Offset<flatbuffers::Vector<int32_t>> view_list(const List<View>& list) {
    return builder_.CreateVector(list.map([this](const View& one) { return view(one); }));
  }

  Offset<plan::Port> port(const Port& port, int64_t source) {
    const auto name = text(port.name);
    const int32_t number = view(port.view);
    return plan::CreatePort(builder_, name, number, text(text_of(port.view.shape)), port.mutated,
                            port.affine.scale, static_cast<int32_t>(port.affine.zero_point),
                            static_cast<int32_t>(source));
  }

  Offset<plan::Port> input(const Port& input) { return port(input, -1); }

  Offset<plan::Port> output(const int64_t& index) {
    const ir::Ints& sources = schedule_.outline.outputs;
    return port(schedule_.outputs[index], index < sources.size() ? sources[index] : -1);
  }

  Offset<plan::Call> call(const ir::Outline::Call& call) {
    const int32_t number = origin(call.origin.get());
    const auto inputs =
        builder_.CreateVector(call.inputs.map([](int64_t input) { return static_cast<uint32_t>(input); }));
    const std::array texts{text(call.results), text(call.quantization), text(call.weights)};
    return plan::CreateCall(builder_, number, inputs, texts[0], texts[1], texts[2]);
  }

  Offset<plan::Label> label(const LabelLocation& location) {
    const ir::Label& label = location.label;
    const int32_t number = origin(label.origin.get());
    const auto name = text(label.name);
    return plan::CreateLabel(builder_, name, number, location.step, view_table(location.view),
                             label.affine.scale, static_cast<int32_t>(label.affine.zero_point));
  }

  Offset<plan::Array> array(const io::Array& array) {
    const std::string file = io::write_npy(array.tensor);
    return plan::CreateArray(
        builder_, builder_.CreateVector(reinterpret_cast<const uint8_t*>(file.data()), file.size()));
  }

  Offset<plan::Sample> sample(const Sample& sample) {
    const auto inputs =
        tables(List<io::Array>(sample.inputs.begin(), sample.inputs.end()), &PlanWriter::array);
    const auto outputs =
        tables(List<io::Array>(sample.outputs.begin(), sample.outputs.end()), &PlanWriter::array);
    return plan::CreateSample(builder_, inputs, outputs, builder_.CreateVector(sample.limits));
  }

  Offset<plan::Note> note(const ir::Note& note) {
    const int32_t number = origin(note.origin.get());
    return plan::CreateNote(builder_, number, text(note.text));
  }

  Offset<plan::Link> link(const ir::Partition::Link& link) {
    return plan::CreateLink(builder_, text(link.name), static_cast<int32_t>(link.position), link.affine.scale,
                            static_cast<int32_t>(link.affine.zero_point));
  }

  Offset<plan::Partition> partition(const int64_t& step) {
    const ir::Partition& partition = schedule_.partitions[schedule_.steps[step].partition];
    const auto inputs = tables(partition.inputs, &PlanWriter::link);
    const auto outputs = tables(partition.outputs, &PlanWriter::link);
    const auto calls = builder_.CreateVector(
        partition.calls.map([this](const auto& call) { return static_cast<uint32_t>(origin(call.get())); }));
    List<Offset<plan::Estimate>> estimates;
    for (const auto& [name, value] : partition.estimates)
      estimates.push_back(plan::CreateEstimate(builder_, text(name), value));
    const auto target = text(partition.target);
    return plan::CreatePartition(builder_, step, target, inputs, outputs, calls,
                                 builder_.CreateVector(estimates));
  }

  int32_t origin(const ir::Origin* origin) {
    if (origin == nullptr) return -1;
    const auto [entry, is_new] = origin_numbers_.try_emplace(identity_of(*origin), origins_.size());
    if (is_new) {
      const std::array parts{text(origin->node), text(origin->op), text(origin->module_path),
                             text(origin->module_type), text(origin->source)};
      origins_.push_back(plan::CreateOrigin(builder_, parts[0], parts[1], parts[2], parts[3], parts[4]));
    }
    return entry->second;
  }

  Offset<plan::Kernel> kernel(const Step& step) {
    for (int64_t i = 0; i < step.kernel->named_inputs(); ++i) {
      const steps::Operand& operand = step.kernel->inputs[i];
      if (!operand.is(steps::kOptional) && (i >= step.inputs.size() || step.inputs[i].buffer < 0))
        fail(ErrorKind::kFailure, "a step '{}' lacks its input '{}'", step.kernel->name, operand.name);
    }
    List<Offset<plan::Attribute>> attributes;
    for (const auto& [name, attribute] : step.attributes.by_name) {
      const auto integers = attribute.integers.empty() ? 0 : size_list(attribute.integers);
      const auto reals = attribute.reals.empty() ? 0 : builder_.CreateVector(attribute.reals);
      const auto words = attribute.text.empty() ? 0 : text(attribute.text);
      attributes.push_back(plan::CreateAttribute(builder_, text(name), integers, reals, words));
    }
    const auto inputs = view_list(step.inputs);
    const auto outputs = view_list(step.outputs);
    const auto name = text(std::string(step.kernel->name) + step.custom_name);
    return plan::CreateKernel(builder_, name, inputs, outputs, builder_.CreateVector(attributes));
  }

  Offset<void> action(const Step& step) {
    switch (step.action) {
      case plan::Action::If:
        return plan::CreateIf(builder_, view(step.inputs[0]), step.parts[0], step.parts[1]).Union();
      case plan::Action::While:
        return plan::CreateWhile(builder_, view(step.inputs[0]), step.parts[0], step.parts[1]).Union();
      case plan::Action::Read:
        return plan::CreateRead(builder_, view(step.inputs[0]),
                                symbol_numbers_.at(step.attributes.size(ir::Read::kSymbol).text()))
            .Union();
      case plan::Action::Check:
        return plan::CreateCheck(builder_, size(step.attributes.size(ir::Check::kCondition)),
                                 text(step.attributes.get(ir::Check::kMessage)))
            .Union();
      default: return kernel(step).Union();
    }
  }

  Offset<plan::Step> step(const Step& step) {
    const Offset<void> content = action(step);
    return plan::CreateStep(builder_, step.action, content, origin(step.origin.get()));
  }

  const Schedule& schedule_;
  flatbuffers::FlatBufferBuilder builder_;
  List<plan::Size> sizes_;
  List<Offset<plan::View>> views_;
  List<Offset<plan::Origin>> origins_;
  std::map<std::tuple<SizeOp, int64_t, uint32_t>, uint32_t> size_numbers_;
  std::unordered_map<std::string, uint32_t> symbol_numbers_;
  std::map<decltype(ir::identity_of({})), int32_t> origin_numbers_;
};

}  // namespace

Bytes write_plan(const Schedule& schedule) { return PlanWriter(schedule).write(); }

}  // namespace rushlight::compiler
