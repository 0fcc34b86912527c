#pragma once

#include <atomic>
#include <deque>

#include "text/engine/drafter.h"
#include "text/writer.h"

namespace rushlight::text {

/// A reply, as the engine sees it.
struct Job {
  /// The prompt, and then what was generated.
  Tokens sequence;
  Sources sources;
  /// Without one, the job ends with the logits after its sequence.
  std::unique_ptr<Writer> writer;
  std::vector<float> logits;
  std::shared_ptr<const Adapter> adapter;
  bool speculates = false;
  /// Any thread may set it.
  std::atomic<bool> is_cancelled = false;

  // These belong to the thread that runs the model.
  Cache cache;
  Drafter drafter;
  int64_t last_run = 0;
  /// Its last run failed, which may have been another job's fault or a wrong guess's.
  bool runs_alone = false;
  /// Of prefill and of decode.
  std::array<int64_t, 2> counts{};
  std::array<double, 2> seconds{};

  // The engine's mutex guards these.
  /// What is made but not yet read.
  std::deque<Piece> pieces;
  /// Whether someone has waited for it since it last ran.
  bool is_awaited = false;
  /// Its cache, once it has left the engine.
  std::shared_ptr<const Cache> kept;
};

}  // namespace rushlight::text
