#pragma once

#include <thread>

#include "host/model_mutex.h"
#include "text/engine/job.h"

namespace rushlight::text {

/// Runs the jobs of one model together. It has no thread of its own: whoever waits for a job runs the model
/// for all of them, unless another thread is doing so.
class Engine {
 public:
  Engine(Program program, const ModelOptions& options, std::optional<Program> draft);

  /// Only what never changes may be read from it.
  const Decoder& decoder() const { return decoder_; }

  void submit(const std::shared_ptr<Job>& job);
  /// The job's next piece. There may be none yet, but then the model has run once.
  std::optional<Piece> next(Job& job);
  /// The cache of a job that has ended or was cancelled, or null.
  std::shared_ptr<const Cache> cache_of(Job& job);
  /// Lends the decoder between two runs, for work that is no job.
  void with_decoder(FunctionRef<void(Decoder&)> work);
  /// Lets later jobs reuse a cache from elsewhere.
  void offer(std::shared_ptr<const Cache> cache);

 private:
  using Jobs = std::vector<std::shared_ptr<Job>>;

  /// One job's share of a run.
  struct Share {
    Job* job;
    Tokens tokens;
    /// The tokens after the first are guesses, if it wants logits for more than one.
    int64_t wanted;
    std::vector<Piece> pieces;
  };

  /// Runs `work` unless another thread is running the model. Then it waits for that run to end.
  bool take_turn(FunctionRef<bool()> is_needed, FunctionRef<void()> work);
  void gather();
  void retire(Job& job);
  void step();
  std::vector<Share> choose_shares();
  void add_guesses(std::vector<Share>& shares);
  void run(std::vector<Share>& shares);
  void use_logits(Share& share, std::span<float> logits);

  Decoder decoder_;
  std::optional<Decoder> draft_;

  /// It is never held while the model runs.
  host::ModelMutex mutex_;
  Jobs submitted_;
  std::vector<std::shared_ptr<const Cache>> offered_;
  std::thread::id runner_;
  int runner_forks_ = 0;
  /// It changes when a turn ends.
  std::atomic<uint32_t> turns_ = 0;

  // These belong to the runner.
  Jobs jobs_;
  int64_t runs_ = 0;
  RowCost row_cost_;
};

}  // namespace rushlight::text
