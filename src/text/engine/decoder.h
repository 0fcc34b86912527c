#pragma once

#include <deque>

#include "host/model.h"
#include "text/engine/adapter.h"
#include "text/engine/cache.h"

namespace rushlight::text {

/// Runs a language model's method on the next tokens of some conversations, and keeps the caches of recent
/// ones. It is for one thread at a time.
class Decoder final : kernels::Batch {
 public:
  struct Work {
    Cache* cache;
    std::span<const int32_t> tokens;
    /// How many of the last tokens need logits. The cache can then be cut back to any of those.
    int64_t wanted;
  };

  /// `pool` may be null.
  Decoder(Program program, const ModelOptions& options, host::ThreadPool* pool = nullptr);

  const language::Language& language() const { return language_; }
  Model::Instance& model() { return model_; }
  const Model::Instance& model() const { return model_; }
  CacheLayout& layout() { return layout_; }
  const CacheLayout& layout() const { return layout_; }
  int64_t logit_count() const { return logit_count_; }

  /// The input of the model's encoder, or null.
  const Port* source_port() const;

  /// How many of the tokens that a cache lacks one run takes, if it has room for so many.
  int64_t chunk_length(const Cache& cache, int64_t lacking, int64_t room) const;

  /// Adds the tokens to the caches, or to none if it throws. Unless the model `is_batched`, it takes one
  /// work, which wants at most one row. The logits of all wanted rows follow each other, and last until the
  /// next run.
  std::span<float> run(std::span<const Work> works, const Adapter* adapter);

  /// Lets the cache share the longest start of `tokens`, short of the last, that it or any other holds.
  void reuse(Cache& cache, std::span<const int32_t> tokens, std::span<const Cache* const> others = {});
  /// Others can reuse a cache while it is recent, or while the caller holds on to it.
  void remember(const std::shared_ptr<const Cache>& cache);
  /// Whether that has freed any.
  bool forget_recent();

 private:
  int64_t end_of_conversation(int64_t row) const override;
  int64_t find_part(const Tensor& state, int64_t bytes) const override;
  std::byte* page(int64_t part, int64_t row, int64_t position) const override;
  const float* adapt(const kernels::Modules& modules, const Tensor& x, int64_t columns,
                     kernels::Call& call) override;

  /// For a model that is not batched: makes the page its state.
  void lend(const Page& page);
  /// Brings that page up to date, if a delegate keeps the state on its device.
  void settle_lent_page();
  void lay_out_rows(std::span<const Work> works);
  int64_t source_length(const Cache& cache) const;
  /// Has the encoder write the caches of cross-attention.
  void encode(Cache& cache);
  /// The third input of a model that has an encoder.
  Tensor from_sources();
  void embed_row(size_t row, const Source& source);
  int64_t bytes_of_recent() const;

  const language::Language& language_;
  int64_t logit_count_;
  Model::Instance model_;
  CacheLayout layout_;
  /// The latest is last.
  std::deque<std::shared_ptr<const Cache>> recent_;
  std::vector<std::weak_ptr<const Cache>> known_;

  std::weak_ptr<runtime::Block> lent_page_;
  bool is_lent_page_behind_ = false;

  // Of the run in progress.
  std::vector<int64_t> tokens_;
  std::vector<int64_t> positions_;
  std::vector<int64_t> wanted_;
  std::vector<const Cache*> caches_;
  const Adapter* adapter_ = nullptr;
  std::vector<int64_t> source_lengths_;
  std::vector<float> embeddings_;
  /// The input that the encoder last had, and what it gave.
  Bytes embedded_;
  Tensor embedded_rows_;
  std::vector<float> adapted_;
  std::vector<float> logits_;
};

}  // namespace rushlight::text
