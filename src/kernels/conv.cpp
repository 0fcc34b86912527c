#include "kernels/conv.h"

#include "base/dtype.h"
#include "kernels/denormals.h"
#include "kernels/selection.h"

namespace rushlight::kernels {
namespace {

constexpr double kMostlyInside = 0.85;

bool is_channels_last(Tensor volume) {
  std::rotate(&volume.sizes[1], &volume.sizes[2], &volume.sizes[volume.rank]);
  std::rotate(&volume.strides[1], &volume.strides[2], &volume.strides[volume.rank]);
  return volume.is_contiguous();
}

}  // namespace

Status Conv::bind(Binding& binding, bool is_by_pieces) {
  const Tensor& x = binding.input(kX);
  const Tensor& out = binding.output();
  RL_REQUIRE(out.dtype == compute_type(out.dtype), kUnsupported, "there is no convolution for {}", out.dtype);
  RL_TRY(bind_convolution(binding, window_));
  RL_TRY(normalization_.bind(binding));
  RL_EXPECT(normalization_.is_used ? x.dtype == DType::kUint8 && out.dtype == DType::kFloat32 &&
                                         binding.optional(kGate) == nullptr
                                   : x.dtype == out.dtype);
  RL_EXPECT(is_optional_vector(binding.optional(kBias), out.sizes[1], out.dtype));
  RL_EXPECT(binding.optional(kResidual) == nullptr || same_type(binding.input(kResidual), out));
  const Tensor* gate = binding.optional(kGate);
  RL_EXPECT(gate == nullptr ||
            (gate->dtype == x.dtype && std::ranges::equal(gate->shape(), x.shape().first(2))));
  RL_TRY(bind_weight(binding));
  RL_TRY(stages_.bind(binding, kFirstSide, 1));
  return choose_method(binding, is_by_pieces);
}

void Conv::run(const Call& call) const {
  if (method_ == Method::kGeneric) {
    with_compute_type(call.output().dtype, [&]<class T>(T) { run_generic<T>(call); });
    return stages_.apply(call);
  }
  const Tensor x = prepare(call);
  if (method_ == Method::kDepthwise) return run_depthwise(call, x);
  if (method_ == Method::kNarrowGroups) return run_narrow_groups(call, x);
  if (!kIsSmallBuild && method_ == Method::kWinograd) return run_winograd(call, x);
  if (!kIsSmallBuild && method_ == Method::kPlanar)
    return planar_.run(call, {x, call.input(kWeight).data, nullptr, 0, epilogue(call), &weights_},
                       [&](const GemmTask& task) { finish(call, task); });
  gemm_.run(call, stages_, true, [&](const GemmTask& task) {
    locate(call, x, task);
    GemmOperands operands = operands_of(call, task.batch);
    // Looking for taps in the padding pays only where there are many.
    if (window_.share_inside() < kMostlyInside) operands.zeros = call.scratch<float>(scratch_);
    return operands;
  });
}

Status Conv::bind_weight(Binding& binding) {
  const Tensor& x = binding.input(kX);
  const Tensor& weight = binding.input(kWeight);
  const int64_t outputs = binding.output().sizes[1];
  groups_ = binding.get(kGroups);
  RL_EXPECT(groups_ >= 1 && x.sizes[1] % groups_ == 0 && outputs % groups_ == 0);
  depth_ = x.sizes[1] / groups_;
  columns_ = outputs / groups_;
  taps_ = Loop({&weight}, axes_below(x.rank) & ~axes_below(2), Loop::Order::kLogical);

  const int64_t panel = binding.get(kPanelWidth);
  RL_EXPECT(weight.rank == x.rank + (panel != 0 ? 2 : 0));
  RL_TRY(weights_.bind(binding, panel, window_.taps(), depth_));
  if (panel == 0) {
    RL_EXPECT(weight.sizes[0] == outputs && weight.sizes[1] == depth_);
    layout_ = {std::max<int64_t>(columns_, 1), 0, weight.strides[0], taps_.stride(0), weight.strides[1]};
    group_stride_ = columns_ * weight.strides[0];
  } else {
    RL_EXPECT(panel > 0 && weight.sizes[0] == groups_ && weight.sizes[1] == ceil_div(columns_, panel));
    RL_EXPECT(weights_.is_narrow() || (weight.sizes[x.rank] == depth_ && weight.sizes[x.rank + 1] == panel));
    layout_ = {panel, weight.strides[1], weight.strides[x.rank + 1], taps_.stride(0), weight.strides[x.rank]};
    if (weights_.is_narrow()) layout_ = weights_.layout();
    group_stride_ = weight.strides[0];
  }
  return {};
}

Status Conv::choose_method(Binding& binding, bool is_by_pieces) {
  const Tensor x = as_volume(binding.input(kX));
  const Tensor* bias = binding.optional(kBias);
  const Tensor* residual = binding.optional(kResidual);
  const Tensor& out = binding.output();
  const Loop pixels({&out, residual}, ~axis_bit(1), Loop::Order::kLogical);
  const bool is_gated = binding.optional(kGate) != nullptr;
  const bool has_microkernel = !binding.microkernels.rows.empty() && out.dtype == DType::kFloat32 &&
                               x.element_count() > 0 && out.element_count() > 0 && taps_.levels() == 1 &&
                               pixels.levels() == 1 && has_unit_stride(out, 1) &&
                               (bias == nullptr || has_unit_stride(*bias, 0)) &&
                               (residual == nullptr || has_unit_stride(*residual, 1)) &&
                               (!is_gated || (window_.is_pointwise() && groups_ == 1 && depth_ > 1));
  if (!has_microkernel) return activation_.bind(binding, out.dtype, false);

  const bool depthwise = !weights_.is_narrow() && depth_ == 1 && columns_ == 1 && group_stride_ == 1 &&
                         residual == nullptr && (window_.taps() == 1 || layout_.tap_stride == groups_);
  shape_ = {groups_, pixels.count(), columns_, window_.taps(), depth_, pixels.stride(0), pixels.stride(1)};
  method_ = depthwise ? Method::kDepthwise : Method::kGemm;
  const bool is_packed = layout_.is_packed(window_.taps(), depth_);
  const bool is_plain = is_packed && groups_ == 1;
  has_wide_taps_ = is_plain && (is_stem(window_, depth_) ||
                                (!is_by_pieces && !normalization_.is_used && WideTaps::suit(window_, x)));
  if (!kIsSmallBuild && is_packed && !depthwise && !is_gated && !is_by_pieces)
    method_ = cheapest_method(binding);

  if (!kIsSmallBuild && depthwise && !is_by_pieces && is_narrow_depthwise(binding)) method_ = Method::kPlanar;

  const bool stem = method_ == Method::kGemm && is_plain && is_stem(window_, depth_);
  has_wide_taps_ = has_wide_taps_ && method_ == Method::kGemm && !stem;
  const bool pairs = method_ == Method::kGemm && stages_pairs(binding);
  staged_ = stem || pairs || normalization_.is_used ||
            (!has_unit_stride(x, 1) && method_ != Method::kPlanar) || (is_gated && !is_channels_last(x));
  if (pairs) {
    RL_TRY(staging_.bind_pairs(binding, x, window_));
  } else if (staged_) {
    RL_TRY(staging_.bind(binding, x, window_, stem, x.sizes[1], normalization_));
  }
  if (stem || has_wide_taps_) {
    WindowAxis& width = window_.axes[2];
    layout_ = {kPanel, layout_.panel_stride, 1, depth_ * width.size * kPanel, kPanel};
    shape_ = WideTaps::widened(shape_, window_);
    depth_ = shape_.depth;
    if (stem) width.size = 1;
  }
  if (method_ == Method::kDepthwise) {
    depthwise_ = binding.microkernels.function(micro::kDepthwise);
    scratch_ = reserve_depthwise_rows(binding, window_);
  } else if (!kIsSmallBuild && method_ == Method::kPlanar) {
    planar_.bind(binding, weights_.is_narrow());
  } else {
    using enum Gemm::Rows;
    // Narrow groups are pieces too.
    const bool has_narrow_groups = groups_ > 1 && columns_ <= 2 * kPanel;
    RL_TRY(bind_gemm(binding, pairs                               ? kPairs
                              : is_by_pieces || has_narrow_groups ? kFloatsByPieces
                                                                  : kFloats));
  }
  return activation_.bind(binding, out.dtype, true);
}

/// Whether the GEMM would read a copy of the input in bfloat16, so that each pixel is rounded once.
bool Conv::stages_pairs(const Binding& binding) const {
  constexpr int64_t kLeastDepth = 8;
  return binding.input(kWeight).dtype == DType::kBfloat16 &&
         Gemm::rounding_gemm(binding, weights_).function != nullptr && window_.taps() > 1 &&
         depth_ % 2 == 0 && depth_ >= kLeastDepth && has_unit_stride(binding.input(kX), 1);
}

Conv::Method Conv::cheapest_method(const Binding& binding) {
  const GemmShape direct = has_wide_taps_ ? WideTaps::widened(shape_, window_) : shape_;
  const double inside = window_.share_inside();
  GemmMicrokernel tile = Gemm::rounding_gemm(binding, weights_);
  if (tile.function == nullptr ||
      (weights_.arithmetic() == DType::kBfloat16 && shape_.taps > 1 && !stages_pairs(binding)))
    tile = binding.microkernels.find(micro::kGemm);
  const double gemm = gemm_cost(direct, tile.tile.columns) / (1 + 0.1 * tile.gain) *
                      (inside < kMostlyInside ? (1 + 3 * inside) / 4 : 1);
  const double winograd = winograd_.plan(binding, window_, shape_, layout_);
  constexpr int64_t kBytes = sizeof(float);
  const int64_t group_bytes = group_stride_ * size_of(binding.input(kWeight).dtype);
  const double planar =
      planar_.plan(binding, window_, shape_, {group_bytes, layout_.panel_stride * kBytes, kLineBytes}, {});
  if (gemm <= std::min(winograd, planar)) return Method::kGemm;
  return winograd < planar ? Method::kWinograd : Method::kPlanar;
}

/// Whether the channels would fill so little of a vector that planes are faster, for all their moves.
bool Conv::is_narrow_depthwise(const Binding& binding) {
  constexpr int64_t kBytes = sizeof(float);
  const double across_channels = static_cast<double>(shape_.rows * shape_.taps * round_up(groups_, kPanel)) *
                                 (window_.axes[2].size == 3 ? 2 : 3);
  return groups_ < kPanel &&
         planar_.plan(binding, window_, shape_, {kBytes, 0, groups_ * kBytes}, {}) < across_channels;
}

Status Conv::bind_gemm(Binding& binding, Gemm::Rows rows) {
  scratch_ = binding.reserve_shared(Checked(groups_) * depth_ * sizeof(float));
  RL_TRY(gemm_.bind(binding, shape_, layout_, weights_, rows));
  if (!kIsSmallBuild && method_ == Method::kWinograd) winograd_.bind(binding, weights_.is_narrow());
  if (!kIsSmallBuild && has_wide_taps_)
    wide_taps_.bind(binding, window_, as_volume(binding.input(kX)), gemm_.most_rows());
  if (groups_ > 1 && columns_ <= 2 * kPanel) {
    method_ = Method::kNarrowGroups;
    group_tasks_.bind(binding, groups_as_columns(), gemm_.tile_rows(), kPanel, sizeof(float));
  }
  if (binding.optional(kGate) == nullptr) return {};
  gated_ = binding.reserve_per_thread(Checked(gemm_.most_rows()) * depth_ * sizeof(float));
  return multiply_.bind_binary(binding, "mul", DType::kFloat32);
}

Tensor Conv::prepare(const Call& call) const {
  // Writing the zeros would take their lines from the other threads.
  if (method_ != Method::kDepthwise && method_ != Method::kPlanar && !window_.is_pointwise())
    std::fill_n(call.scratch<float>(scratch_), groups_ * depth_, 0.0f);
  const Tensor given = as_volume(call.input(kX));
  return staged_ ? staging_.fill(call, given, 0) : given;
}

void Conv::locate(const Call& call, const Tensor& prepared, const GemmTask& task) const {
  if (!kIsSmallBuild && has_wide_taps_)
    return wide_taps_.locate(call, window_, prepared, call.scratch<float>(scratch_), task);
  locate_pixels(window_, prepared, task.batch * depth_, call.scratch<float>(scratch_), task);
  if (call.optional(kGate) != nullptr) apply_gate(call, task);
}

GemmOperands Conv::operands_of(const Call& call, int64_t group) const {
  const auto in_group = [&](const Tensor* t) {
    return t != nullptr ? t->as<float>() + group * columns_ : nullptr;
  };
  return {StridedSpan(call.input(kWeight), 1).at(group * group_stride_).data, in_group(call.optional(kBias)),
          in_group(call.optional(kResidual)), in_group(&call.output())};
}

/// Points the task at gated copies of its pixels.
void Conv::apply_gate(const Call& call, const GemmTask& task) const {
  const Tensor& gate = call.input(kGate);
  const int64_t pixels = window_.rows_per_image() * window_.axes[2].out;
  auto* copies = call.scratch<float>(gated_, task.thread);
  for (int64_t done = 0, rows = 0; done < task.rows; done += rows) {
    const int64_t image = (task.first_row + done) / pixels;
    rows = std::min(task.rows - done, (image + 1) * pixels - task.first_row - done);
    multiply_.apply(StridedSpan(task.table.slots[done], DType::kFloat32),
                    StridedSpan(gate, gate.strides[1]).at(image * gate.strides[0]),
                    StridedSpan(copies + done * depth_, DType::kFloat32), depth_, {rows, depth_, 0, depth_});
  }
  for (int64_t row = 0; row < task.rows; ++row) task.table.slots[row] = copies + row * depth_;
}

void Conv::multiply(const Call& call, const GemmTask& task, float* out, int64_t out_stride) const {
  GemmOperands operands = operands_of(call, task.batch);
  operands.out = out;
  operands.out_stride = out_stride;
  operands.offset = task.batch * depth_;
  gemm_.run_task(call, task, operands);
}

GemmShape Conv::groups_as_columns() const { return {1, shape_.rows, groups_ * kPanel, shape_.taps, depth_}; }

/// Filling a table costs about as much as one such group does, so the groups share it.
void Conv::run_narrow_groups(const Call& call, const Tensor& x) const {
  group_tasks_.run(call, groups_as_columns(), [&](const GemmTask& task) {
    locate(call, x, task);
    float* out = call.output().as<float>() + task.first_row * shape_.out_stride;
    for (int64_t group = task.first_column / kPanel; group * kPanel < task.first_column + task.columns;
         ++group)
      multiply(call, {group, task.first_row, task.rows, 0, columns_, task.table, task.thread},
               out + group * columns_, shape_.out_stride);
    stages_.apply(call, task.thread, task.first_row, task.rows, task.first_column / kPanel * columns_,
                  task.columns / kPanel * columns_);
  });
}

Epilogue Conv::epilogue(const Call& call) const {
  return {.bias = data_or_null<float>(call.optional(kBias)),
          .addend = data_or_null<float>(call.optional(kResidual)),
          .addend_stride = shape_.residual_stride,
          .out = call.output().data,
          .out_stride = shape_.out_stride,
          .low = activation_.low,
          .high = activation_.high};
}

/// The part of the epilogue that no microkernel does.
void Conv::finish(const Call& call, const GemmTask& task) const {
  activation_.finish(StridedSpan(call.output(), 1).at(task.first_row * shape_.out_stride + task.first_column),
                     task.rows, task.columns, shape_.out_stride);
  stages_.apply(call, task.thread, task.first_row, task.rows, task.first_column, task.columns);
}

void Conv::run_winograd(const Call& call, const Tensor& x) const {
  const auto directly = [&](const GemmTask& task) {
    locate(call, x, task);
    GemmOperands operands = operands_of(call, 0);
    operands.out += task.first_row * shape_.out_stride + task.first_column;
    operands.out_stride = shape_.out_stride;
    operands.only_clamps = true;
    gemm_.run_task(call, task, operands);
  };
  winograd_.run(call,
                {x, call.scratch<float>(scratch_), 0, call.input(kWeight).data, epilogue(call), &weights_},
                directly, [&](const GemmTask& task) { finish(call, task); });
}

void Conv::run_depthwise(const Call& call, const Tensor& x) const {
  const Tensor out = as_volume(call.output());
  const auto* weights = call.input(kWeight).as<float>();
  for_depthwise_rows(call, window_, x, weights, scratch_, [&](WindowRow& line, OutputRow row, int thread) {
    const FlushDenormals flush;
    line.epilogue = {.bias = data_or_null<float>(call.optional(kBias)),
                     .out = out.as<float>() + row.offset_in(out),
                     .out_stride = out.strides[4],
                     .low = activation_.low,
                     .high = activation_.high};
    depthwise_(line);
    activation_.finish(StridedSpan(line.epilogue.out, DType::kFloat32), line.out_width, groups_,
                       out.strides[4]);
    stages_.apply(call, thread, window_.number_of(row) * line.out_width, line.out_width, 0, groups_);
  });
}

template <class T>
void Conv::run_generic(const Call& call) const {
  const Tensor x = as_volume(call.input(kX));
  const Tensor out = as_volume(call.output());
  const Tensor* bias = call.optional(kBias);
  const Tensor residual = call.optional(kResidual) != nullptr ? as_volume(call.input(kResidual)) : Tensor();
  const WindowAxis& width = window_.axes[2];
  const int64_t pixels = out.sizes[0] * window_.rows_per_image() * width.out;
  call.for_ranges(pixels, call.input(kWeight).element_count(), [&](int64_t begin, int64_t end, int) {
    for (int64_t pixel = begin; pixel < end; ++pixel) {
      const OutputRow row = window_.row(pixel / width.out);
      const int64_t column = pixel % width.out;
      T* y = out.as<T>() + row.offset_in(out) + column * out.strides[4];
      for (int64_t o = 0; o < out.sizes[1]; ++o) {
        T sum = window_sum<T>(call, x, row, column, o);
        if (bias != nullptr) sum = multiply_add<T>(bias->as<T>()[o * bias->strides[0]], 1, sum);
        if (residual.rank > 0) {
          const int64_t at = row.offset_in(residual) + o * residual.strides[1] + column * residual.strides[4];
          sum = multiply_add<T>(residual.as<T>()[at], 1, sum);
        }
        y[o * out.strides[1]] = sum;
      }
      activation_.finish(StridedSpan(y, out.dtype, out.strides[1]), 1, out.sizes[1], 0);
    }
  });
}

template <class T>
T Conv::window_sum(const Call& call, const Tensor& x, OutputRow row, int64_t column, int64_t o) const {
  const WindowAxis& width = window_.axes[2];
  const TapRange taps = width.taps_inside(column);
  const int64_t group = o / columns_;
  const int64_t filter = group * group_stride_ + layout_.column_offset(o % columns_);
  const Tensor& weight = call.input(kWeight);
  const void* of_group = StridedSpan(weight, 1).at(group * group_stride_).data;
  const Tensor* gate = call.optional(kGate);
  T sum = 0;
  window_.for_input_rows(x, row, [&](int64_t tap_row, int64_t offset) {
    for (int64_t tap = taps.begin; tap < taps.end; ++tap) {
      const int64_t in = offset + width.position(column, tap) * x.strides[4] + group * depth_ * x.strides[1];
      const int64_t number = tap_row * width.size + tap;
      const int64_t at = filter + taps_.offsets(number)[0];
      for (int64_t c = 0; c < depth_; ++c) {
        T input = normalization_.is_used ? static_cast<T>(normalization_.apply(
                                               x.as<uint8_t>()[in + c * x.strides[1]], group * depth_ + c))
                                         : x.as<T>()[in + c * x.strides[1]];
        if (gate != nullptr)
          input = multiply_add<T>(
              input, gate->as<T>()[row.batch * gate->strides[0] + (group * depth_ + c) * gate->strides[1]],
              0);
        const T factor = weights_.is_narrow()
                             ? static_cast<T>(weights_.at(of_group, o % columns_, number * depth_ + c))
                             : weight.as<T>()[at + c * layout_.depth_stride];
        sum = multiply_add(input, factor, sum);
      }
    }
  });
  return sum;
}

extern const Kernel kConv = define<Conv>();

}  // namespace rushlight::kernels
