#pragma once

// Finds out which rows of a table of microkernels are called, by putting a spy in the place of each function.

#include <fmt/format.h>

#include <atomic>
#include <deque>
#include <set>
#include <stdexcept>

#include "host/isa.h"
#include "kernels/row_op.h"

namespace rushlight::testing {

/// Stands for all the kinds of the `unary` and `binary` steps.
inline constexpr auto kElementwise = kernels::micro::elementwise("elementwise");

inline std::string_view operation_of(const kernels::MicrokernelRow& row) {
  for (const auto kinds : {kernels::unary_kinds(), kernels::binary_kinds()}) {
    if (std::ranges::count(kinds, row.operation, &kernels::RowKind::name) > 0) return kElementwise.name;
  }
  return row.operation;
}

inline std::string describe(const kernels::MicrokernelRow& row) {
  return fmt::format("{} of {} by {}{}", row.operation, name_of(row.types.input), name_of(row.types.weights),
                     row.types.weight_bits != 0 ? fmt::format(" in {} bits", row.types.weight_bits) : "");
}

/// Adds to `called` the rows that are called by the models which are loaded and run while it lives.
class RowWatcher {
 public:
  RowWatcher(const host::Isa& isa, std::set<std::string>& called)
      : rows_(const_cast<host::Isa&>(isa).usable), original_(rows_), called_(called), flags_(rows_.size()) {
    using namespace kernels::micro;  // NOLINT(google-build-using-namespace)
    // The rows of an operation that is missing here count as never called.
    watch<8, kGemm, kIntegerGemm, kSafePairGemm, kSafeOctetGemm, kCacheGemm, kBlockGemv, kBlockGemm,
          kRoundBlocks, kWinogradInputs, kWinogradWeights, kPlanarProduct, kWinogradProducts,
          kWinogradResults, kDepthwise, kMaxPool, kSumPool, kInterleave, kNormalize, kSoftmax, kColumnMoments,
          kExpAndSum, kOnlineSoftmax, kSumRows, kScale, kToFloat16, kRope, kQuantize, kDequantize, kFindRange,
          kIntegerAdd, kIntegerMul, kLookUp, kSelect, kFindLargest, kHalfGemm, kWiden, kPairRows,
          kPairLines>();
    watch<64, kElementwise>();
  }
  RowWatcher(const RowWatcher&) = delete;
  RowWatcher& operator=(const RowWatcher&) = delete;

  ~RowWatcher() {
    std::ranges::copy(original_, rows_.begin());
    for (size_t i = 0; i < rows_.size(); ++i) {
      if (flags_[i]) called_.insert(describe(rows_[i]));
    }
  }

 private:
  template <const auto& kOperation, int kNumber, class Function = kernels::FunctionOf<kOperation>>
  struct Spy;

  template <const auto& kOperation, int kNumber, class Result, class... Arguments>
  struct Spy<kOperation, kNumber, Result (*)(Arguments...)> {
    static Result call(Arguments... arguments) {
      flag->store(true, std::memory_order_relaxed);
      return real(arguments...);
    }

    static constexpr auto kCall = &call;
    static inline Result (*real)(Arguments...);
    static inline std::atomic<bool>* flag;
  };

  template <int kMostRows, const auto&... kOperations>
  void watch() {
    (watch_from<kOperations, kMostRows>(0), ...);
  }

  template <const auto& kOperation, int kSpiesLeft>
  void watch_from(size_t index) {
    while (index < rows_.size() && operation_of(rows_[index]) != kOperation.name) ++index;
    if (index == rows_.size()) return;
    if constexpr (kSpiesLeft == 0) {
      throw std::logic_error("an operation has more rows than spies");
    } else {
      using Next = Spy<kOperation, kSpiesLeft>;
      Next::real = *static_cast<const kernels::FunctionOf<kOperation>*>(rows_[index].function);
      Next::flag = &flags_[index];
      rows_[index].function = static_cast<const void*>(&Next::kCall);
      watch_from<kOperation, kSpiesLeft - 1>(index + 1);
    }
  }

  std::vector<kernels::MicrokernelRow>& rows_;
  std::vector<kernels::MicrokernelRow> original_;
  std::set<std::string>& called_;
  std::deque<std::atomic<bool>> flags_;
};

}  // namespace rushlight::testing
