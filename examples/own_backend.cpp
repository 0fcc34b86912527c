// A back end that lives outside Rushlight, for a device that can only add and multiply vectors of floats.

#include <rushlight/compiler.h>
#include <rushlight/experimental.h>

#include <iostream>
#include <numeric>

namespace {

namespace ir = rushlight::experimental;
using rushlight::DelegateCall;
using rushlight::Status;

/// The payload is a list of these. The registers are the inputs, and then one for each instruction.
struct Instruction {
  enum class Code : int32_t { kAdd, kMultiply, kStore } code;
  int32_t a;
  int32_t b;  ///< For `kStore`, which output.
};

class Compiler final : public ir::Backend {
 public:
  std::string_view delegate() const override { return "vectors"; }

  void check(const ir::Graph& group) const override {
    for (const ir::Node& node : group.body.nodes) {
      if (node.is(ir::kInput) || node.is(ir::kYield)) continue;
      const bool is_known = node.is(ir::kBinary) && (node.kind() == "add" || node.kind() == "mul");
      if (!is_known || node.outputs[0].dtype != rushlight::DType::kFloat32)
        throw rushlight::Error(rushlight::ErrorKind::kUnsupported, "the device only adds and multiplies");
    }
  }

  ir::Payload compile(const ir::Graph& partition, const ir::Dump& /*dump*/) const override {
    using enum Instruction::Code;
    std::vector<Instruction> code;
    std::map<const ir::Node*, int32_t> registers;
    const auto read = [&](ir::Value x) { return registers.at(&x.node()); };
    for (const ir::Node& node : partition.body.nodes) {
      if (node.is(ir::kInput)) registers[&node] = static_cast<int32_t>(node.get(ir::Source::kIndex));
      if (!node.is(ir::kBinary)) continue;
      registers[&node] = static_cast<int32_t>(partition.input_types.size() + code.size());
      code.push_back({node.kind() == "add" ? kAdd : kMultiply, read(node.inputs[0]), read(node.inputs[1])});
    }
    for (int32_t output = 0; const ir::Value x : partition.body.results())
      code.push_back({kStore, read(x), output++});
    return {rushlight::Bytes::holding(std::move(code))};
  }
};

class Device final : public rushlight::Delegate {
 public:
  std::string_view name() const override { return "vectors"; }

  Status init(DelegateCall& call) const override {
    call.handle = new Registers(call.inputs.size() + code_of(call).size());
    return {};
  }

  // A real one would not trust its payload.
  Status run(const DelegateCall& call) const override {
    Registers& registers = *static_cast<Registers*>(call.handle);
    auto next = registers.begin();
    for (const rushlight::Tensor* x : call.inputs)
      (next++)->assign(x->as<float>(), x->as<float>() + x->element_count());
    for (const auto& [code, a, b] : code_of(call)) {
      if (code == Instruction::Code::kStore) {
        std::ranges::copy(registers[a], call.outputs[b]->as<float>());
        continue;
      }
      std::vector<float>& result = *next++ = registers[a];
      for (size_t i = 0; i < result.size(); ++i)
        result[i] =
            code == Instruction::Code::kAdd ? result[i] + registers[b][i] : result[i] * registers[b][i];
    }
    return {};
  }

  void destroy(const DelegateCall& call) const override { delete static_cast<Registers*>(call.handle); }

 private:
  using Registers = std::vector<std::vector<float>>;

  static std::span<const Instruction> code_of(const DelegateCall& call) {
    return {reinterpret_cast<const Instruction*>(call.payload.data()),
            call.payload.size() / sizeof(Instruction)};
  }
};

}  // namespace

/// Compiles a model that takes one float tensor, and runs it on 0, 1, 2 and so on.
int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: own_backend model.pt2\n";
    return 2;
  }
  try {
    const rushlight::Target target{.name = "my device", .backend = std::make_shared<Compiler>()};
    const rushlight::Program program = rushlight::compile(argv[1], {.targets = {target}});
    std::cerr << program.report();

    const Device device;
    rushlight::Model model(program, {.delegates = {&device}});
    auto x = rushlight::Tensor::contiguous(nullptr, rushlight::DType::kFloat32,
                                           program.methods()[0].inputs[0].shape);
    std::vector<float> numbers(x.element_count());
    std::iota(numbers.begin(), numbers.end(), 0.0f);
    x.data = numbers.data();
    const rushlight::Tensor y = model.method().run({&x, 1})[0];
    for (int64_t i = 0; i < y.element_count(); ++i) std::cout << y.as<float>()[i] << '\n';
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
