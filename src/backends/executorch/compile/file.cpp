#include <utility>

#include "backends/executorch/compile/backend.h"
#include "backends/executorch/compile/calls.h"
#include "backends/executorch/compile/tensors.h"
#include "compiler/write/file.h"
#include "import/pte/delegates.h"

namespace rushlight::executorch {
namespace {

using compiler::Step;
using plan::Action;
using Names = std::map<std::string, std::string>;

constexpr size_t kPayloadAlignment = 16;

/// Turns the arguments of a call, as `ir::Operand` encodes them, into ExecuTorch's values.
class Arguments {
 public:
  Arguments(Code& code, const Attribute& form, Indices tensors)
      : code_(code), form_(form), tensors_(std::move(tensors)), letters_(form.text) {}

  Indices all() {
    Indices values;
    while (!letters_.empty() && letters_[0] != Operand::kResultList) values.push_back(next());
    return values;
  }

  /// After `all`.
  bool gives_list() const { return !letters_.empty(); }

 private:
  char letter() { return std::exchange(letters_, letters_.substr(1))[0]; }
  const Size& integer() { return form_.integers[integers_++]; }

  int32_t next() {
    switch (letter()) {
      case Operand::kTensor: return tensors_[tensors_taken_++];
      case Operand::kInteger: return code_.number(integer());
      case Operand::kReal: return code_.real(form_.reals[reals_++]);
      case Operand::kListStart: return list();
      case Operand::kBool: {
        const Size& truth = integer();
        return truth.is_constant() ? code_.truth(truth != 0)
                                   : code_.compute("eq", {code_.number(truth), code_.number(1)});
      }
      case Operand::kText: {
        const std::string text(letters_.substr(0, integer().constant()));
        letters_.remove_prefix(text.size());
        return code_.text(text.c_str());
      }
      default: return code_.none();
    }
  }

  int32_t list() {
    flatbuffers::FlatBufferBuilder& builder = code_.builder;
    const std::string_view kinds = letters_.substr(0, letters_.find(Operand::kListEnd));
    const auto has = [&](char kind) { return kinds.find(kind) != std::string_view::npos; };
    if (has(Operand::kText) || has(Operand::kListStart))
      unsupported("ExecuTorch has no lists of texts or of lists");
    Indices members;
    List<double> reals;
    std::vector<uint8_t> truths;
    while (letters_[0] != Operand::kListEnd) {
      if (has(Operand::kReal)) {
        reals.push_back(letter() == Operand::kReal ? form_.reals[reals_++]
                                                   : static_cast<double>(integer().constant()));
      } else if (has(Operand::kBool)) {
        letter();
        truths.push_back(integer().constant() != 0 ? 1 : 0);
      } else {
        members.push_back(next());
      }
    }
    letter();
    if (has(Operand::kReal)) return code_.add(pte::Content::Reals, pte::CreateRealsDirect(builder, &reals));
    if (has(Operand::kBool))
      return code_.add(pte::Content::Truths, pte::CreateTruthsDirect(builder, &truths));
    if (!has(Operand::kTensor) && !has(Operand::kNone)) return code_.integers(members);
    return code_.add(has(Operand::kNone) ? pte::Content::OptionalTensors : pte::Content::Tensors,
                     pte::CreateTensorsDirect(builder, &members));
  }

  Code& code_;
  const Attribute& form_;
  Indices tensors_;
  std::string_view letters_;
  int64_t tensors_taken_ = 0;
  int64_t integers_ = 0;
  int64_t reals_ = 0;
};

class MethodWriter {
 public:
  MethodWriter(flatbuffers::FlatBufferBuilder& builder, const compiler::Schedule& schedule,
               Segments& segments, const Names& backends)
      : schedule_(schedule),
        segments_(segments),
        backends_(backends),
        code_(builder),
        tensors_(schedule, segments, code_) {}

  Offset<pte::Method> write(const std::string& name) {
    const Indices inputs =
        schedule_.inputs.map([this](const compiler::Port& port) { return tensors_.to_write(port.view); });
    read_sizes(inputs);
    write_steps(0, schedule_.steps.size());
    // The inputs that it writes to come first.
    Indices outputs;
    for (int64_t i = 0; i < inputs.size(); ++i) {
      if (schedule_.inputs[i].mutated) outputs.push_back(inputs[i]);
    }
    const Indices results =
        schedule_.outputs.map([this](const compiler::Port& port) { return tensors_.to_read(port.view); });
    outputs = outputs + all_outputs(schedule_.structure, results, code_);
    return code_.finish(name, all_inputs(schedule_.structure, inputs, code_), outputs, delegates_,
                        tensors_.arena_bytes());
  }

 private:
  /// A symbol without bounds for a value, so that no check of it is folded away.
  Size unchecked(int32_t value) {
    const Symbol symbol{fmt::format("value {}", value), kInt64Min, kInt64Max};
    code_.define(symbol.name, value);
    return Size(symbol);
  }

  void require_range(const Symbol& symbol) {
    const Size number = unchecked(code_.symbol(symbol.name));
    code_.require(less_equal(symbol.low, number) * less_equal(number, symbol.high));
  }

  /// ExecuTorch checks only how many elements a bounded input has.
  void read_sizes(const Indices& inputs) {
    const auto measure = [&](int64_t input, int64_t axis) {
      const int32_t length = code_.variable();
      code_.call("aten::sym_size.int", {inputs[input], code_.number(axis), length});
      return unchecked(length);
    };
    for (const Symbol& symbol : schedule_.symbols) {
      if (symbol.input < 0) continue;
      code_.define(symbol.name,
                   code_.number(floor_div(measure(symbol.input, symbol.axis) - symbol.offset, symbol.scale)));
      require_range(symbol);
    }
    for (int64_t input = 0; input < inputs.size(); ++input) {
      const Shape& shape = schedule_.inputs[input].view.shape;
      if (std::ranges::all_of(shape, &Size::is_constant)) continue;
      for (int64_t axis = 0; axis < shape.size(); ++axis) {
        const Symbol* own = shape[axis].symbol();
        if (own == nullptr || own->input != input || own->axis != axis)
          code_.require(equal(measure(input, axis), shape[axis]));
      }
    }
  }

  void write_steps(int64_t begin, int64_t end) {
    for (int64_t position = begin; position < end;) {
      const Step& step = schedule_.steps[position++];
      if (step.action == Action::If) write_branch(step, position);
      if (step.action == Action::While) write_loop(step, position);
      if (step.action == Action::Read) write_read(step);
      if (step.action == Action::Check) code_.require(step.attributes.size(Check::kCondition));
      if (step.action == Action::Kernel) write_call(step);
      position += step.parts[0] + step.parts[1];
    }
  }

  /// Its steps may not run, so what they work out is forgotten after them.
  void write_part(int64_t begin, int64_t count) {
    const std::map<std::string, int32_t> known = code_.known;
    write_steps(begin, begin + count);
    code_.known = known;
  }

  void write_branch(const Step& step, int64_t first) {
    const int32_t condition = tensors_.to_read(step.inputs[0]);
    const int32_t to_second = code_.reserve();
    write_part(first, step.parts[0]);
    const int32_t to_end = code_.reserve();
    code_.jump(to_second, condition, code_.position());
    write_part(first + step.parts[0], step.parts[1]);
    code_.jump(to_end, code_.truth(false), code_.position());
  }

  void write_loop(const Step& step, int64_t first) {
    const int32_t top = code_.position();
    write_steps(first, first + step.parts[0]);
    const int32_t condition = tensors_.to_read(step.inputs[0]);
    const int32_t to_end = code_.reserve();
    write_part(first + step.parts[0], step.parts[1]);
    code_.jump(code_.reserve(), code_.truth(false), top);
    code_.jump(to_end, condition, code_.position());
  }

  void write_read(const Step& step) {
    const Size size = step.attributes.size(Read::kSymbol);
    if (size.symbol() == nullptr) return;
    code_.call("aten::_local_scalar_dense",
               {tensors_.to_read(step.inputs[0]), code_.symbol(size.symbol()->name)});
    require_range(*size.symbol());
  }

  void write_call(const Step& step) {
    if (step.kernel == &steps::Copy::kStep) return write_copy(step.inputs[0], step.outputs[0]);
    const bool is_delegate = step.partition >= 0;
    const Indices inputs =
        step.inputs.from(is_delegate ? 1 : 0).map([this](const View& x) { return tensors_.to_read(x); });
    const auto outputs = [&] {
      return step.outputs.map([this](const View& y) { return tensors_.to_write(y); });
    };
    if (is_delegate) return code_.call_delegate(add_delegate(step), inputs + outputs());
    const std::string& op = step.custom_name;
    Arguments form(code_, step.attributes.by_name.at(kCallForm), inputs);
    Indices arguments = form.all();
    if (op.starts_with(kNumberOperators)) {
      arguments.push_back(code_.variable());
      tensors_.set_number(step.outputs[0], arguments.back());
      return code_.call(op, arguments);
    }
    const Indices results = outputs();
    const int32_t returned =
        results.size() == 1 && !form.gives_list()
            ? results[0]
            : code_.add(pte::Content::Tensors, pte::CreateTensorsDirect(code_.builder, &results));
    code_.call(op, arguments + (form.gives_list() ? Indices{returned} : results) + Indices{returned});
  }

  /// The source is dense, but for the axes along which it repeats.
  void write_copy(const View& from, const View& to) {
    const int32_t result = tensors_.to_write(to);
    if (to.shape.contains(0)) return code_.call("aten::zeros.out", {code_.numbers(to.shape), result, result});
    View distinct = from;
    for (int64_t axis = 0; axis < from.shape.size(); ++axis) {
      if (from.strides[axis] == 0) distinct.shape[axis] = 1;
    }
    const int32_t source = tensors_.to_read(distinct);
    if (distinct.shape == to.shape) return code_.call("aten::alias_copy.out", {source, result, result});
    code_.call("aten::expand_copy.out",
               {source, code_.numbers(to.shape), code_.truth(false), result, result});
  }

  int32_t add_delegate(const Step& step) {
    flatbuffers::FlatBufferBuilder& builder = code_.builder;
    const compiler::Buffer& buffer = schedule_.buffers[step.inputs[0].buffer];
    const Bytes payload = segments_.weights.slice(buffer.offset, buffer.bytes.constant());
    builder.ForceVectorAlignment(payload.size(), 1, kPayloadAlignment);
    segments_.payloads.push_back(pte::CreatePayload(
        builder, builder.CreateVector(reinterpret_cast<const uint8_t*>(payload.data()), payload.size())));
    std::vector<Offset<pte::Option>> options;
    if (std::string text = step.attributes.get(steps::Delegation::kOptions); !text.empty()) {
      if (text.find('=') == std::string::npos) text = fmt::format("{}={}", import::pte::kOwnOptions, text);
      const std::vector<uint8_t> value(text.begin() + static_cast<int64_t>(text.find('=')) + 1, text.end());
      const auto key = builder.CreateString(text.substr(0, text.find('=')));
      builder.ForceVectorAlignment(value.size(), 1, kPayloadAlignment);
      options.push_back(pte::CreateOption(builder, key, builder.CreateVector(value)));
    }
    delegates_.push_back(pte::CreateDelegateDirect(
        builder, backends_.at(step.attributes.get(steps::Delegation::kBackend)).c_str(),
        pte::CreatePayloadReference(builder, 0, segments_.payloads.size() - 1), &options));
    return static_cast<int32_t>(delegates_.size() - 1);
  }

  const compiler::Schedule& schedule_;
  Segments& segments_;
  const Names& backends_;
  Code code_;
  Tensors tensors_;
  List<Offset<pte::Delegate>> delegates_;
};

}  // namespace

Bytes write_file(const std::list<Graph>& graphs, const List<compiler::Schedule>& schedules,
                 const Bytes& weights, const Names& backends) {
  flatbuffers::FlatBufferBuilder builder;
  Segments data{weights};
  List<Offset<pte::Method>> methods;
  for (const Graph& graph : graphs) {
    for (const ir::Partition& partition : graph.partitions) {
      if (!partition.inputs.empty() && partition.inputs.back().name == import::pte::kStatePort)
        unsupported(
            "a partition that keeps state cannot be written for ExecuTorch again; use the file that it came "
            "in");
    }
    methods.push_back(MethodWriter(builder, schedules[methods.size()], data, backends).write(graph.name));
  }

  const int64_t state_start = round_up(std::ssize(data.constants), kAlignment);
  const std::vector segments{pte::CreateSegment(builder, 0, data.constants.size()),
                             pte::CreateSegment(builder, state_start, data.initial_state.size())};
  const auto constants = pte::CreateSegmentPartsDirect(builder, 0, &data.weight_offsets);
  const std::vector initial{pte::CreateSegmentPartsDirect(builder, 1, &data.initial_offsets)};
  pte::FinishProgramBuffer(builder, pte::CreateProgramDirect(builder, 0, &methods, nullptr, &data.payloads,
                                                             &segments, constants, &initial));
  std::string file = compiler::with_header(builder, state_start + std::ssize(data.initial_state));
  data.constants.resize(state_start);
  return Bytes::holding(std::move(file.append(data.constants).append(data.initial_state)));
}

}  // namespace rushlight::executorch
