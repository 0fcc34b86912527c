// The kernels of the KV cache.

#include <cmath>

#include "kernels/copy.h"
#include "kernels/denormals.h"
#include "kernels/gemm.h"
#include "kernels/row_op.h"

namespace rushlight::kernels {
namespace {

bool is_cache(const Tensor& x) {
  return x.rank == 4 && x.is_contiguous() && x.element_count() > 0 &&
         (x.dtype == DType::kFloat32 || x.dtype == DType::kFloat16 || x.dtype == DType::kUint8);
}

bool is_float_rows(const Tensor& x) {
  return x.rank == 3 && x.dtype == DType::kFloat32 && has_unit_stride(x, 2);
}
int64_t element(const Tensor& vector, int64_t i) { return vector.as<int64_t>()[i * vector.strides[0]]; }

/// `halves` has room for whole panels.
bool overflowed(const float* x, const uint16_t* halves, int64_t count) {
  constexpr uint16_t kExponent = 0x7c00;
  // The carry out of a full exponent finds the rare row that needs a closer look, four numbers at a time.
  constexpr uint64_t kEach = 0x0001000100010001;
  uint64_t carries = 0;
  for (int64_t k = 0; k < count; k += 4) {
    uint64_t four = 0;
    __builtin_memcpy(&four, halves + k, sizeof four);
    carries |= (four & kExponent * kEach) + 0x400 * kEach;
  }
  for (int64_t k = 0; (carries & 0x8000 * kEach) != 0 && k < count; ++k) {
    if ((halves[k] & kExponent) == kExponent && std::isfinite(x[k])) return true;
  }
  return false;
}

class CacheWrite : public steps::CacheWrite {
 public:
  Status bind(Binding& binding) {
    const Tensor& x = binding.input(kX);
    const Tensor& out = binding.output();
    length_ = binding.get(kLength);
    RL_EXPECT(is_cache(out) && same_type(binding.input(kCache), out) && is_float_rows(x));
    RL_EXPECT(x.sizes[1] == out.sizes[0] && x.sizes[2] <= out.sizes[2] &&
              length_ <= out.sizes[1] * out.sizes[3]);
    RL_EXPECT(is_optional_vector(&binding.input(kIndex), x.sizes[0], DType::kInt64));
    to_float16_ = binding.microkernels.or_portable().function(micro::kToFloat16);
    quantize_ = binding.microkernels.or_portable().function(micro::kQuantize);
    row_ = binding.reserve_per_thread(Checked(round_up(x.sizes[2], kPanel)) * sizeof(uint16_t));
    return {};
  }

  void run(Call& call) const {
    const Tensor& x = call.input(kX);
    const Tensor& index = call.input(kIndex);
    for (int64_t i = 0; i < x.sizes[0]; ++i) {
      if (element(index, i) < 0 || element(index, i) >= length_)
        return call.fail(
            failure(ErrorKind::kInput, "position {} is outside a cache of {}", element(index, i), length_));
    }
    if (call.input(kCache).data != call.output().data) copy(call, call.input(kCache), call.output());
    if (x.element_count() == 0) return;
    call.for_ranges(x.sizes[1], 4 * x.sizes[0] * x.sizes[2], [&](int64_t begin, int64_t end, int thread) {
      for (int64_t head = begin; head < end; ++head) {
        for (int64_t i = 0; i < x.sizes[0]; ++i)
          write(call, x.as<float>() + i * x.strides[0] + head * x.strides[1], head, element(index, i),
                thread);
      }
    });
  }

 private:
  void write(Call& call, const float* row, int64_t head, int64_t position, int thread) const {
    const Tensor& out = call.output();
    const int64_t depth = call.input(kX).sizes[2];
    const int64_t panel = out.sizes[3];
    const int64_t first = (head * out.sizes[1] + position / panel) * out.sizes[2] * panel + position % panel;
    const auto spread = [&]<class T>(const T* from) {
      T* to = out.as<T>() + first;
      if (panel == 1) {
        std::copy_n(from, depth, to);
      } else {
        for (int64_t k = 0; k < depth; ++k) to[k * panel] = from[k];
      }
    };
    if (out.dtype == DType::kFloat32) return spread(row);
    if (out.dtype == DType::kFloat16) {
      auto* halves = call.scratch<uint16_t>(row_, thread);
      to_float16_(row, halves, depth);
      if (!overflowed(row, halves, depth)) return spread(halves);
      return call.fail(
          failure(ErrorKind::kFailure,
                  "a key or value at position {} is beyond the 65504 that a float16 cache holds; "
                  "compile with a cache of float32 or int8",
                  position));
    }
    quantize_(row, 1, {call.scratch<uint8_t>(row_, thread), kCacheZeroPoint, 0, 255}, depth);
    spread(call.scratch<uint8_t>(row_, thread));
  }

  int64_t length_;
  FunctionOf<micro::kToFloat16> to_float16_;
  FunctionOf<micro::kQuantize> quantize_;
  Scratch row_;
};

/// Fixed spans of positions are summed apart and then merged in order, and a hidden position adds an exact
/// zero. So a query's bits do not depend on which others are in the call.
class CachedAttention : public steps::CachedAttention {
 public:
  Status bind(Binding& binding) {
    const Tensor& query = binding.input(kQuery);
    const Tensor& keys = binding.input(kKeys);
    const Tensor& values = binding.input(kValues);
    const Tensor& out = binding.output();
    RL_EXPECT(is_float_rows(query) && is_float_rows(out) && same_shape_but_for(2, query, out));
    RL_EXPECT(is_cache(keys) && is_cache(values) && keys.sizes[3] == kPanel && values.sizes[3] == 1);
    heads_ = keys.sizes[0];
    length_ = values.sizes[1];
    depth_ = keys.sizes[2];
    width_ = values.sizes[2];
    group_ = query.sizes[1] / heads_;
    RL_EXPECT(values.sizes[0] == heads_ && keys.sizes[1] == ceil_div(length_, kPanel) &&
              query.sizes[2] == depth_);
    RL_EXPECT(group_ > 0 && query.sizes[1] == group_ * heads_ && width_ == round_up(out.sizes[2], kPanel));
    for (const Input bound : {kBegin, kEnd})
      RL_EXPECT(is_optional_vector(&binding.input(bound), query.sizes[0], DType::kInt64));
    for (const Tensor* scales : {binding.optional(kKeyScales), binding.optional(kValueScales)}) {
      RL_EXPECT(scales == nullptr || (is_cache(*scales) && scales->dtype == DType::kFloat32 &&
                                      scales->element_count() == heads_ * length_));
      if (scales != nullptr) RL_TRY(multiply_.bind_binary(binding, "mul", DType::kFloat32));
    }
    scale_ = static_cast<float>(binding.get(kScale));
    const MicrokernelTable& table = binding.microkernels.or_portable();
    const auto by_keys = table.find(micro::kCacheGemm, {DType::kFloat32, keys.dtype});
    const auto by_values = table.find(micro::kCacheGemm, {DType::kFloat32, values.dtype});
    by_keys_ = by_keys.function;
    by_values_ = by_values.function;
    by_parts_ = table.function(micro::kCacheGemm);
    scale_row_ = table.function(micro::kScale);
    online_softmax_ = table.function(micro::kOnlineSoftmax);
    exp_and_sum_ = table.function(micro::kExpAndSum);
    rows_ = query.sizes[0] * group_;
    tile_rows_ = even_part(std::max<int64_t>(rows_, 1),
                           std::min<int64_t>({by_keys.tile.rows, by_values.tile.rows, kMostRows}));
    is_split_ = query.sizes[0] == 1;
    work_ = binding.reserve_per_thread((Checked(depth_) + kScoreStride) * tile_rows_ * sizeof(float));
    const Checked tile_bytes = Checked(part_floats()) * ceil_div(length_, kSpan) * sizeof(float);
    parts_ =
        is_split_ ? binding.reserve_shared(tile_bytes * tiles()) : binding.reserve_per_thread(tile_bytes);
    merged_ =
        binding.reserve_per_thread((Checked(ceil_div(length_, kSpan)) * tile_rows_ + width_) * sizeof(float));
    return {};
  }

  void run(Call& call) const {
    if (rows_ == 0) return;
    call.extent = count_pairs(call);
    if (!is_split_) {
      return call.for_ranges(tiles(), kSpan * depth_, [&](int64_t begin, int64_t end, int thread) {
        const FlushDenormals flush;
        auto* parts = call.scratch<float>(parts_, thread);
        for (int64_t index = begin; index < end; ++index) {
          const Tile tile = tile_at(call, index);
          scale_queries(call, tile, thread);
          for (int64_t span = 0; span < tile.spans; ++span)
            attend(call, tile, span, parts + span * part_floats(), thread);
          finish(call, tile, parts, thread);
        }
      });
    }
    // One query has too few tiles to share out, so its spans are tasks too.
    const Tile first = tile_at(call, 0);
    auto* parts = call.scratch<float>(parts_);
    const int64_t cost = std::clamp<int64_t>(first.any.end - first.any.begin, 1, kSpan) * (depth_ + width_);
    call.for_ranges(tiles() * first.spans, cost, [&](int64_t begin, int64_t end, int thread) {
      const FlushDenormals flush;
      for (int64_t task = begin; task < end; ++task) {
        const Tile tile = tile_at(call, task / first.spans);
        scale_queries(call, tile, thread);
        attend(call, tile, task % first.spans, parts + task * part_floats(), thread);
      }
    });
    const FlushDenormals flush;
    for (int64_t index = 0; index < tiles(); ++index)
      finish(call, tile_at(call, index), parts + index * first.spans * part_floats(), 0);
  }

 private:
  static constexpr int64_t kSpan = 256;
  /// The tops and the sums of so many rows share a cache line.
  static constexpr int64_t kMostRows = kPanel / 2;
  static constexpr int64_t kScoreStride = kSpan + kPanel;

  struct Range {
    int64_t begin;
    int64_t end;
  };

  /// The rows of a head of the cache are its queries, each with all heads of its group.
  struct Tile {
    int64_t head;
    int64_t first;
    int64_t rows;
    std::array<Range, kMostRows> seen;
    /// What any row sees, and how many spans that touches.
    Range any;
    int64_t spans;
  };

  int64_t tiles() const { return heads_ * ceil_div(rows_, tile_rows_); }
  Tile tile_at(const Call& call, int64_t index) const {
    const int64_t first = index % ceil_div(rows_, tile_rows_) * tile_rows_;
    Tile tile{
        index / ceil_div(rows_, tile_rows_), first, std::min(tile_rows_, rows_ - first), {}, {length_, 0}, 0};
    for (int64_t r = 0; r < tile.rows; ++r) {
      const Range seen = tile.seen[r] = visible(call, (first + r) / group_);
      tile.any = {std::min(tile.any.begin, seen.begin), std::max(tile.any.end, seen.end)};
    }
    if (tile.any.begin < tile.any.end) tile.spans = ceil_div(tile.any.end, kSpan) - tile.any.begin / kSpan;
    return tile;
  }

  /// What a tile has of a span: each row's top score, its sum of weights, and its weighted values.
  static constexpr int64_t kSums = kMostRows;
  static constexpr int64_t kWeighted = kPanel;
  int64_t part_floats() const { return kWeighted + tile_rows_ * width_; }

  float* row_of(const Tensor& x, const Tile& tile, int64_t r) const {
    const int64_t row = tile.first + r;
    return x.as<float>() + row / group_ * x.strides[0] + (tile.head * group_ + row % group_) * x.strides[1];
  }

  Range visible(const Call& call, int64_t query) const {
    return {std::clamp<int64_t>(element(call.input(kBegin), query), 0, length_),
            std::clamp<int64_t>(element(call.input(kEnd), query), 0, length_)};
  }

  uint32_t count_pairs(const Call& call) const {
    int64_t pairs = 0;
    for (int64_t query = 0; query < call.input(kQuery).sizes[0] && pairs < UINT32_MAX; ++query) {
      const Range seen = visible(call, query);
      pairs += std::max<int64_t>(seen.end - seen.begin, 0);
    }
    return static_cast<uint32_t>(std::min<int64_t>(pairs, UINT32_MAX));
  }

  float* queries_of(const Call& call, int thread) const {
    return call.scratch<float>(work_, thread) + tile_rows_ * kScoreStride;
  }

  void scale_queries(const Call& call, const Tile& tile, int thread) const {
    for (int64_t r = 0; r < tile.rows; ++r)
      scale_row_(row_of(call.input(kQuery), tile, r), scale_, queries_of(call, thread) + r * depth_, depth_);
  }

  /// `span` counts from the first that the tile sees.
  void attend(const Call& call, const Tile& tile, int64_t span, float* part, int thread) const {
    const Tensor& keys = call.input(kKeys);
    const Tensor& values = call.input(kValues);
    auto* scores = call.scratch<float>(work_, thread);
    const float* queries = queries_of(call, thread);
    const int64_t edge = (tile.any.begin / kSpan + span) * kSpan;
    const int64_t start = std::max(tile.any.begin / kPanel * kPanel, edge);
    const int64_t count = std::min(tile.any.end, edge + kSpan) - start;
    const auto apply_scales = [&](const Tensor* scales) {
      if (scales == nullptr) return;
      const StridedSpan all(scores, DType::kFloat32);
      multiply_.apply(all, StridedSpan(*scales, 1).at(tile.head * length_ + start), all, count,
                      {tile.rows, kScoreStride, 0, kScoreStride});
    };
    const StridedSpan key = StridedSpan(keys, 1).at((tile.head * keys.sizes[1] * kPanel + start) * depth_);
    by_keys_({queries, tile.rows, depth_, depth_, key.data, kPanel, depth_ * kPanel, round_up(count, kPanel),
              scores, kScoreStride});
    apply_scales(call.optional(kKeyScales));
    for (int64_t r = 0; r < tile.rows; ++r) {
      float* row = scores + r * kScoreStride;
      std::fill_n(row, std::clamp<int64_t>(tile.seen[r].begin - start, 0, count), -HUGE_VALF);
      std::fill(row + std::clamp<int64_t>(tile.seen[r].end - start, 0, count), row + round_up(count, kPanel),
                -HUGE_VALF);
    }
    std::fill_n(part, kSums, -HUGE_VALF);
    std::fill(part + kSums, part + kWeighted, 0.f);
    std::array<float, kMostRows> shrinks;
    online_softmax_(
        {scores, kScoreStride, tile.rows, round_up(count, kPanel), part, part + kSums, shrinks.data()});
    apply_scales(call.optional(kValueScales));
    const StridedSpan value = StridedSpan(values, 1).at((tile.head * length_ + start) * width_);
    by_values_({scores, tile.rows, kScoreStride, count, value.data, width_, kPanel, width_, part + kWeighted,
                width_});
  }

  void finish(const Call& call, const Tile& tile, const float* parts, int thread) const {
    const auto store = [&](int64_t r, const float* weighted, float sum) {
      scale_row_(weighted, sum == 0 ? 0 : 1 / sum, row_of(call.output(), tile, r), call.output().sizes[2]);
    };
    if (tile.spans == 1) {
      for (int64_t r = 0; r < tile.rows; ++r) store(r, parts + kWeighted + r * width_, parts[kSums + r]);
      return;
    }
    const int64_t spans = tile.spans;
    const int64_t stride = part_floats();
    auto* merged = call.scratch<float>(merged_, thread);
    float* shares = merged + width_;
    for (int64_t r = 0; r < tile.rows; ++r) {
      float top = std::numeric_limits<float>::lowest();
      for (int64_t span = 0; span < spans; ++span) top = std::max(top, parts[span * stride + r]);
      for (int64_t span = 0; span < spans; ++span) shares[r * spans + span] = parts[span * stride + r] - top;
    }
    exp_and_sum_(shares, 0, shares, tile.rows * spans);
    for (int64_t r = 0; r < tile.rows; ++r, shares += spans) {
      float sum = 0;
      for (int64_t span = 0; span < spans; ++span) sum += shares[span] * parts[span * stride + kSums + r];
      by_parts_({shares, 1, 0, spans, parts + kWeighted + r * width_, stride, kPanel, width_, merged, 0});
      store(r, merged, sum);
    }
  }

  int64_t heads_;
  int64_t group_;
  int64_t length_;
  int64_t depth_;
  int64_t width_;
  int64_t rows_;
  int64_t tile_rows_;
  bool is_split_;
  float scale_;
  FunctionOf<micro::kCacheGemm> by_keys_, by_values_, by_parts_;
  FunctionOf<micro::kScale> scale_row_;
  FunctionOf<micro::kOnlineSoftmax> online_softmax_;
  FunctionOf<micro::kExpAndSum> exp_and_sum_;
  RowOp multiply_;
  Scratch work_;
  Scratch parts_;
  Scratch merged_;
};

}  // namespace

extern const Kernel kCacheWrite = define<CacheWrite>();
extern const Kernel kCachedAttention = define<CachedAttention>();

}  // namespace rushlight::kernels
