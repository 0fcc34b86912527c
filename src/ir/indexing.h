#pragma once

// Primitives that work along an axis: by position, by order or by combining.

#include "ir/graph.h"
#include "steps/indexing.h"

namespace rushlight::ir {

inline constexpr const Primitive& kReduce = kPrimitive<steps::Reduce>;
Value reduce(std::string_view kind, Value x, const Ints& axes, bool keep_axes = false);
inline Value sum(Value x, const Ints& axes, bool keep_axes = false) {
  return reduce("sum", x, axes, keep_axes);
}
inline Value mean(Value x, const Ints& axes, bool keep_axes = false) {
  return reduce("mean", x, axes, keep_axes);
}
inline Ints all_axes(Value x) { return range(0, x.rank()); }

/// `kind` is a binary one.
inline constexpr const Primitive& kCumulate = kPrimitive<steps::Cumulate>;
Value cumulate(std::string_view kind, Value x, int64_t axis);

/// Turns indices in [-size, size) into indices in [0, size). Any other fails the run.
inline constexpr const Primitive& kWrapIndex = kPrimitive<steps::WrapIndex>;
Value wrap_index(Value index, const Size& size);
/// `index`, in its own type. One outside [0, size) fails the run.
Value checked_index(Value index, const Size& size);

inline constexpr const Primitive& kGather = kPrimitive<steps::Gather>;
Value gather(Value x, int64_t axis, Value index);
/// The axes of `index` take the place of `axis`.
Value take(Value x, int64_t axis, Value index);

/// With a binary `kind`, values are combined with what is there.
inline constexpr const Primitive& kScatter = kPrimitive<steps::Scatter>;
Value scatter(Value base, int64_t axis, Value index, Value values, std::string_view kind = {});
/// The inverse of `take`. `values` are broadcast.
Value put(Value base, int64_t axis, Value index, Value values, std::string_view kind = {});

inline constexpr const Primitive& kResample = kPrimitive<steps::Resample>;
Value resample(Value x, int64_t axis, Value index, Value weights);

struct SortOrder {
  bool descending = false;
  bool nan_first = false;
  /// Decides how ties fall. The kernel lists the methods.
  std::string_view method = "stable";
};

/// The first `count` of the positions that would sort `x` along an axis.
inline constexpr const Primitive& kSort = kPrimitive<steps::Sort>;
Value argsort(Value x, int64_t axis, const Size& count, SortOrder order = {});

inline constexpr const Primitive& kSearch = kPrimitive<steps::Search>;
Value search(Value sorted, Value values, bool right);

/// The row-major positions of the elements that are not zero. How many there are depends on the data.
Value positions_of(Value mask);

inline constexpr const Primitive& kFft = kPrimitive<steps::Fft>;
Value fft(Value x, int64_t axis, bool inverse);

}  // namespace rushlight::ir
