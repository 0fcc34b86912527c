#include "kernels/microkernel_table.h"

namespace rushlight::kernels {

const MicrokernelRow* MicrokernelTable::find_row(std::string_view operation, ElementTypes types) const {
  for (const MicrokernelRow& row : rows) {
    if (row.types.input == types.input && row.types.weights == types.weights &&
        row.types.weight_bits == types.weight_bits && row.operation == operation)
      return &row;
  }
  return nullptr;
}

const MicrokernelTable& MicrokernelTable::or_portable() const {
  return rows.empty() ? kMicrokernels_portable : *this;
}

}  // namespace rushlight::kernels
