// What TOSA's profiles and its level 8K allow, and what Vela 5.2 lists for the Ethos-U55 and U65.

#include "backends/tosa/compile/program.h"
#include "base/text.h"

namespace rushlight::tosa {
namespace {

constexpr int64_t kMostRank = 6;
constexpr int64_t kMostWindow = 8192;
constexpr int64_t kMostU55Axis = 65536;

int64_t largest(const Ints& sizes) { return std::ranges::max(sizes); }

class Checker {
 public:
  Checker(const Program& program, const Specification& specification, const Operator& op)
      : program_(program),
        specification_(specification),
        op_(op),
        x_(program.operands[(op.inputs + op.outputs)[0]]),
        out_(program.operands[op.outputs[0]]) {}

  void check_profile() const {
    for (const int64_t id : op_.inputs + op_.outputs) {
      const Operand& operand = program_.operands[id];
      if (is_floating(operand.type) && !specification_.has_floats)
        unsupported("it computes in float, and {} has only integers", specification_.name);
      need(operand.type != Element::kInt48 || specification_.has_int16, "on 16 bits without +int16");
      need(operand.shape.size() <= kMostRank, "on more than 6 axes");
      need(count_of(operand.shape) * size_of(dtype_of(operand.type)) <= INT32_MAX, "on 2 GB");
    }
    if (is("CUSTOM")) return need(specification_.has_custom, "operators");
    const bool is_in_both_profiles =
        (is("CAST") && is_floating(out_.type)) || (x_.type == Element::kInt32 && is("ADD SUB MUL"));
    const Element type = is("SELECT") || (is("CAST") && x_.type == Element::kBool) ? out_.type : x_.type;
    need(specification_.has_integers || is_floating(type) || type == Element::kBool || is_in_both_profiles,
         "on integers");
    need(x_.type != Element::kInt16 || specification_.has_int16 || !is("AVG_POOL2D MAX_POOL2D CLAMP TABLE"),
         "on 16 bits without +int16");
    for (const Field& field : op_.fields)
      need(!std::holds_alternative<Ints>(field) || largest(std::get<Ints>(field)) <= kMostWindow,
           "with a window over 8192");
  }

  void check_u55() const {
    if (is("BITWISE_AND BITWISE_OR BITWISE_XOR INTDIV LOGICAL_AND LOGICAL_OR LOGICAL_XOR LOGICAL_NOT SELECT "
           "EQUAL GREATER GREATER_EQUAL REDUCE_ANY REDUCE_ALL GATHER"))
      unsupported("{} has no {}", specification_.name, op_.name);
    need(x_.type != Element::kBool && out_.type != Element::kBool, "on bools");
    if (is("TABLE")) need(x_.type == Element::kInt8, "on 16 bits");
    if (is("MATMUL"))
      need(x_.type == Element::kInt8 && largest(input(1).shape.from(1)) <= kMostU55Axis,
           "on 16 bits or long axes");
    if (is("REDUCE_MAX REDUCE_MIN REVERSE CAST")) need(x_.type != Element::kInt32, "on 32 bits");
    if (is("REVERSE"))
      need(op_.number(0) + 1 < x_.shape.size() && op_.number(0) + 3 >= x_.shape.size(), "along this axis");
    if (is("CONV2D CONV3D DEPTHWISE_CONV2D TRANSPOSE_CONV2D")) check_u55_convolution();
    if (is("AVG_POOL2D MAX_POOL2D")) check_u55_pooling();
    if (is("TRANSPOSE")) check_u55_transpose();
    if (is("REDUCE_SUM")) {
      const int64_t axis = op_.number(0);
      const Ints spans{count_of(x_.shape.before(axis)), x_.shape[axis], count_of(x_.shape.from(axis + 1))};
      need((axis + 1 == x_.shape.size() ? spans[1] : largest(spans)) <= kMostU55Axis,
           "over so many elements");
    }
  }

 private:
  const Operand& input(int64_t index) const { return program_.operands[op_.inputs[index]]; }
  bool is(std::string_view names) const { return std::ranges::count(split(names, " "), op_.name) > 0; }

  void need(bool condition, std::string_view otherwise) const {
    if (!condition) unsupported("{} has no {} {}", specification_.name, op_.name, otherwise);
  }

  void check_u55_convolution() const {
    const Ints& weight = input(1).shape;
    const Ints size = is("DEPTHWISE_CONV2D") ? weight.before(2) : weight.before(-1).from(-2);
    need(largest(op_.list(1).from(-2)) <= 3, "with a stride over 3");
    need(size[0] <= 64 && count_of(size) <= 4096, "with a kernel over 64 high or of over 4096 taps");
    need(!is("CONV3D") || weight[1] == 1, "with a kernel that has depth");
    need(std::max(x_.shape[-1], out_.shape[-1]) <= kMostU55Axis, "with over 65536 channels");
  }

  void check_u55_pooling() const {
    const Ints& size = op_.list(0);
    need(largest(op_.list(1)) <= 3, "with a stride over 3");
    need(size[0] <= 256 && count_of(size) <= kMostU55Axis && largest(x_.shape) <= kMostU55Axis,
         "of this size");
    need(is("MAX_POOL2D") || x_.shape[0] == 1, "on a batch");
    need(is("MAX_POOL2D") || largest(op_.list(2)) == 0 || largest(size) <= 8,
         "with padding and a window over 8");
  }

  void check_u55_transpose() const {
    Ints sizes = x_.shape;
    std::ranges::sort(sizes);
    const bool is_one_image = sizes.size() <= 3 || count_of(x_.shape.before(-3)) == 1;
    need(is_one_image ? sizes[-1] <= kMostU55Axis : count_of(sizes.from(2)) <= kMostU55Axis, "of this size");
    if (x_.type != Element::kInt32) return;
    const Ints& order = op_.list(0);
    const Ints whole =
        ir::range(0, 4 - order.size()) + order.map([&](int64_t axis) { return axis + 4 - order.size(); });
    need(whole == Ints{0, 1, 3, 2} ||
             (is_one_image && (whole == Ints{0, 2, 1, 3} || whole == Ints{0, 3, 2, 1})),
         "in this order on 32 bits");
  }

  const Program& program_;
  const Specification& specification_;
  const Operator& op_;
  const Operand& x_;
  const Operand& out_;
};

}  // namespace

void check_limits(const Program& program, const Specification& specification) {
  for (const Operator& op : program.operators) {
    const Checker checker(program, specification, op);
    checker.check_profile();
    if (specification.is_u55) checker.check_u55();
  }
}

}  // namespace rushlight::tosa
