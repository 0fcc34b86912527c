#pragma once

#include "import/pt2/archive.h"

namespace rushlight::import::pt2 {

/// Gives the value of a symbol such as `s0`, or of a reference to an input such as `L['x'].size()[0]`.
using Resolver = FunctionRef<Number(std::string_view name)>;

/// Evaluates Python text: an archive has sizes as SymPy's constructors, and ranges and guards as infix.
Number evaluate(std::string_view text, Resolver resolve);

/// What the archive's symbols stand for in our graph.
class Symbols {
 public:
  explicit Symbols(const Archive& archive) : archive_(&archive) {}

  /// Takes the symbols that the sizes of the user's tensors define, and adds them to `graph`.
  void define_from_inputs(ir::Graph& graph, const List<Operand>& inputs);

  /// Nothing if it has a symbol that is still undefined.
  std::optional<ir::Size> find(const RecordedSize& size);
  ir::Size get(const RecordedSize& size);
  ir::Shape get(const List<RecordedSize>& sizes);

  /// Reconciles a size that we worked out with PyTorch's record of it: defines the symbol if the record is a
  /// new one, and else returns the recorded expression, which the run must then check against ours.
  ir::Size reconcile(const ir::Size& ours, const RecordedSize& recorded);

  /// The bounds that PyTorch found for a number.
  std::pair<int64_t, int64_t> range_of(const RecordedSize& size) const;

  /// Makes the run check the ranges of expressions over the inputs' sizes.
  void require_ranges();

 private:
  /// Nothing if it has a symbol that is still undefined, whose name is then in `undefined_`.
  std::optional<ir::Size> evaluate_text(const std::string& expression);
  void define_from_axis(ir::Graph& graph, const RecordedSize& size, ir::Symbol symbol,
                        const std::string& input_name);

  const Archive* archive_;
  std::map<std::string, ir::Size, std::less<>> values_;  ///< By symbol, and by whole expression.
  std::string undefined_;
};

}  // namespace rushlight::import::pt2
