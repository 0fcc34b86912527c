#include <cmath>

#include "kernels/cache.h"
#include "kernels/denormals.h"
#include "kernels/gemm.h"
#include "kernels/row_op.h"

namespace rushlight::kernels {
namespace {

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
                                      scales->element_count() == heads_ * length_ &&
                                      scales->sizes[0] == heads_ && scales->sizes[1] == length_));
      if (scales != nullptr) RL_TRY(multiply_.bind_binary(binding, "mul", DType::kFloat32));
    }
    RL_TRY(bind_scores(binding));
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
    const auto most_rows = std::min<int64_t>({by_keys.tile.rows, by_values.tile.rows, kMostRows});
    // A few queries are mostly of as many conversations, so a tile takes whole ones.
    tile_rows_ = query.sizes[0] <= steps::kMostWantedRows && group_ <= most_rows
                     ? std::min(most_rows / group_, std::max<int64_t>(query.sizes[0], 1)) * group_
                     : even_part(std::max<int64_t>(rows_, 1), most_rows);
    is_split_ = query.sizes[0] == 1;
    work_ = binding.reserve_per_thread((Checked(depth_) + kScoreStride) * tile_rows_ * sizeof(float));
    const Checked tile_bytes = Checked(part_floats()) * ceil_div(context_, kSpan) * sizeof(float);
    parts_ =
        is_split_ ? binding.reserve_shared(tile_bytes * tiles()) : binding.reserve_per_thread(tile_bytes);
    merged_ = binding.reserve_per_thread((Checked(ceil_div(context_, kSpan)) * tile_rows_ + width_) *
                                         sizeof(float));
    return {};
  }

  void run(Call& call) const {
    if (rows_ == 0) return;
    call.extent = count_pairs(call);
    const Batch* batch = paged_batch(call);
    const Caches caches{{call, &call.input(kKeys)},
                        {call, &call.input(kValues)},
                        {call, call.optional(kKeyScales)},
                        {call, call.optional(kValueScales)}};
    if (!is_split_) {
      return call.for_ranges(tiles(), kSpan * depth_, [&](int64_t begin, int64_t end, int thread) {
        const FlushDenormals flush;
        auto* parts = call.scratch<float>(parts_, thread);
        for (int64_t index = begin; index < end; ++index) {
          const Range rows = rows_of(index);
          for (int64_t first = rows.begin, last = 0; first < rows.end; first = last) {
            last = batch != nullptr
                       ? std::clamp(batch->end_of_conversation(first / group_) * group_, first + 1, rows.end)
                       : rows.end;
            const Tile tile = tile_of(call, index, {first, last});
            scale_queries(call, tile, thread);
            for (int64_t span = 0; span < tile.spans; ++span)
              attend(call, caches, tile, span, parts + span * part_floats(), thread);
            finish(call, tile, parts, thread);
          }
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
        attend(call, caches, tile, task % first.spans, parts + task * part_floats(), thread);
      }
    });
    const FlushDenormals flush;
    for (int64_t index = 0; index < tiles(); ++index)
      finish(call, tile_at(call, index), parts + index * first.spans * part_floats(), 0);
  }

 private:
  static constexpr int64_t kSpan = steps::kPagePositions;
  /// The tops and the sums of so many rows share a cache line.
  static constexpr int64_t kMostRows = kPanel / 2;
  static constexpr int64_t kScoreStride = kSpan + kPanel;

  struct Range {
    int64_t begin;
    int64_t end;
  };

  struct Caches {
    CachePlace keys;
    CachePlace values;
    CachePlace key_scales;
    CachePlace value_scales;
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

  Status bind_scores(Binding& binding) {
    scale_ = static_cast<float>(binding.get(kScale));
    cap_ = static_cast<float>(binding.get(kCap));
    if (cap_ != 0) RL_TRY(tanh_.bind_unary(binding, "tanh", DType::kFloat32));
    context_ = std::max(binding.get(kContext), length_);
    RL_EXPECT(context_ <= INT32_MAX);
    has_sink_ = binding.get(kBiasIsSink);
    const Tensor* bias = binding.optional(kBias);
    if (bias == nullptr) {
      RL_EXPECT(!has_sink_);
      return {};
    }
    const bool is_by_query =
        bias->rank == 3 && !has_sink_ && bias->sizes[0] == binding.input(kQuery).sizes[0];
    RL_EXPECT(bias->dtype == DType::kFloat32 && (bias->rank == 2 || is_by_query) && bias->is_contiguous());
    RL_EXPECT(bias->sizes[bias->rank - 2] == heads_ * group_ &&
              bias->sizes[bias->rank - 1] == (has_sink_ ? 1 : context_));
    return has_sink_ ? Status() : add_.bind_binary(binding, "add", DType::kFloat32);
  }

  int64_t tiles() const { return heads_ * ceil_div(rows_, tile_rows_); }
  Range rows_of(int64_t index) const {
    const int64_t first = index % ceil_div(rows_, tile_rows_) * tile_rows_;
    return {first, std::min(first + tile_rows_, rows_)};
  }
  Tile tile_at(const Call& call, int64_t index) const { return tile_of(call, index, rows_of(index)); }
  /// Some rows of a tile, which are of one conversation.
  Tile tile_of(const Call& call, int64_t index, Range rows) const {
    const int64_t first = rows.begin;
    Tile tile{index / ceil_div(rows_, tile_rows_), first, rows.end - first, {}, {context_, 0}, 0};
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

  int64_t query_head(const Tile& tile, int64_t r) const {
    return tile.head * group_ + (tile.first + r) % group_;
  }
  float* row_of(const Tensor& x, const Tile& tile, int64_t r) const {
    return x.as<float>() + (tile.first + r) / group_ * x.strides[0] + query_head(tile, r) * x.strides[1];
  }

  Range visible(const Call& call, int64_t query) const {
    const int64_t length = paged_batch(call) != nullptr ? context_ : length_;
    return {std::clamp<int64_t>(element(call.input(kBegin), query), 0, length),
            std::clamp<int64_t>(element(call.input(kEnd), query), 0, length)};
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
  void attend(Call& call, const Caches& caches, const Tile& tile, int64_t span, float* part,
              int thread) const {
    auto* scores = call.scratch<float>(work_, thread);
    const float* queries = queries_of(call, thread);
    const int64_t edge = (tile.any.begin / kSpan + span) * kSpan;
    const int64_t start = std::max(tile.any.begin / kPanel * kPanel, edge);
    const int64_t count = std::min(tile.any.end, edge + kSpan) - start;
    const auto locate = [&](const CachePlace& cache) {
      const StridedSpan found = cache.at(tile.first / group_, tile.head, start);
      if (found.data == nullptr) call.fail(missing_page(start));
      return found;
    };
    const auto apply_scales = [&](const CachePlace& cache) {
      const StridedSpan all(scores, DType::kFloat32);
      if (const StridedSpan scales = cache.exists() ? locate(cache) : StridedSpan(); scales.data != nullptr)
        multiply_.apply(all, scales, all, count, {tile.rows, kScoreStride, 0, kScoreStride});
    };
    const StridedSpan key = locate(caches.keys);
    const StridedSpan value = locate(caches.values);
    if (key.data == nullptr || value.data == nullptr) return;
    by_keys_({queries, tile.rows, depth_, depth_, key.data, kPanel, depth_ * kPanel, round_up(count, kPanel),
              scores, kScoreStride});
    apply_scales(caches.key_scales);
    for (int64_t r = 0; r < tile.rows; ++r) {
      float* row = scores + r * kScoreStride;
      if (cap_ != 0) {
        tanh_.apply_to_arrays(row, nullptr, row, count);
        scale_row_(row, cap_, row, count);
      }
      if (const Tensor* bias = add_.bound() ? &call.input(kBias) : nullptr) {
        const float* terms =
            bias->rank == 3 ? row_of(*bias, tile, r) : bias->as<float>() + query_head(tile, r) * context_;
        add_.apply_to_arrays(row, terms + start, row, count);
      }
      std::fill_n(row, std::clamp<int64_t>(tile.seen[r].begin - start, 0, count), -HUGE_VALF);
      std::fill(row + std::clamp<int64_t>(tile.seen[r].end - start, 0, count), row + round_up(count, kPanel),
                -HUGE_VALF);
    }
    std::fill_n(part, kSums, -HUGE_VALF);
    std::fill(part + kSums, part + kWeighted, 0.f);
    std::array<float, kMostRows> shrinks;
    online_softmax_(
        {scores, kScoreStride, tile.rows, round_up(count, kPanel), part, part + kSums, shrinks.data()});
    apply_scales(caches.value_scales);
    by_values_({scores, tile.rows, kScoreStride, count, value.data, width_, kPanel, width_, part + kWeighted,
                width_});
  }

  void finish(const Call& call, const Tile& tile, const float* parts, int thread) const {
    const auto store = [&](int64_t r, const float* weighted, float top, float sum) {
      if (has_sink_) sum += std::exp(call.input(kBias).as<float>()[query_head(tile, r)] - top);
      scale_row_(weighted, sum == 0 ? 0 : 1 / sum, row_of(call.output(), tile, r), call.output().sizes[2]);
    };
    if (tile.spans == 1) {
      for (int64_t r = 0; r < tile.rows; ++r)
        store(r, parts + kWeighted + r * width_, parts[r], parts[kSums + r]);
      return;
    }
    const int64_t spans = tile.spans;
    const int64_t stride = part_floats();
    auto* merged = call.scratch<float>(merged_, thread);
    float* shares = merged + width_;
    std::array<float, kMostRows> tops;
    for (int64_t r = 0; r < tile.rows; ++r) {
      float& top = tops[r] = std::numeric_limits<float>::lowest();
      for (int64_t span = 0; span < spans; ++span) top = std::max(top, parts[span * stride + r]);
      for (int64_t span = 0; span < spans; ++span) shares[r * spans + span] = parts[span * stride + r] - top;
    }
    exp_and_sum_(shares, 0, shares, tile.rows * spans);
    for (int64_t r = 0; r < tile.rows; ++r, shares += spans) {
      float sum = 0;
      for (int64_t span = 0; span < spans; ++span) sum += shares[span] * parts[span * stride + kSums + r];
      by_parts_({shares, 1, 0, spans, parts + kWeighted + r * width_, stride, kPanel, width_, merged, 0});
      store(r, merged, tops[r], sum);
    }
  }

  int64_t heads_;
  int64_t group_;
  int64_t length_;
  int64_t context_;
  int64_t depth_;
  int64_t width_;
  int64_t rows_;
  int64_t tile_rows_;
  bool is_split_;
  bool has_sink_;
  float scale_;
  float cap_;
  FunctionOf<micro::kCacheGemm> by_keys_, by_values_, by_parts_;
  FunctionOf<micro::kScale> scale_row_;
  FunctionOf<micro::kOnlineSoftmax> online_softmax_;
  FunctionOf<micro::kExpAndSum> exp_and_sum_;
  RowOp multiply_;
  RowOp add_;
  RowOp tanh_;
  Scratch work_;
  Scratch parts_;
  Scratch merged_;
};

}  // namespace

extern const Kernel kCachedAttention = define<CachedAttention>();

}  // namespace rushlight::kernels
