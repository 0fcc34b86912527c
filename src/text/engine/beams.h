#pragma once

#include "text/engine/job.h"

namespace rushlight::text {

/// Beam search, as transformers does it. The beams are one batch, and share the pages that they have in
/// common.
class BeamSearch {
 public:
  /// Null if the settings want none. Throws if they are wrong. The job has its writer, and must outlive it.
  static std::unique_ptr<BeamSearch> of(const Sampling& sampling, const language::Language& language,
                                        Job& job);

  BeamSearch(Job& job, int64_t width, double length_penalty, int early_stopping)
      : job_(job), width_(width), length_penalty_(length_penalty), early_stopping_(early_stopping) {}

  bool is_over() const { return !finished_.empty() && beams_.empty(); }
  /// For a job that has a new sequence.
  void restart() { finished_.clear(); }
  /// Runs the model once for each beam.
  void step(Decoder& decoder);
  /// Once it is over, this gives the best reply's pieces.
  Piece next();

 private:
  struct Beam {
    Tokens sequence;
    float score = 0;
    Cache cache;
  };
  struct Candidate {
    float score;
    size_t beam;
    int32_t token;
  };

  void advance(Decoder& decoder);
  std::vector<Candidate> likeliest(Decoder& decoder);
  void add_candidates(size_t beam, std::span<float> logits, size_t most, std::vector<Candidate>& best) const;
  float normalized(float score, int64_t length) const;
  bool can_improve(int64_t written, int64_t most) const;

  Job& job_;
  size_t width_;
  double length_penalty_;
  int early_stopping_;
  std::vector<Beam> beams_;
  double seconds_ = 0;
  int64_t given_ = 0;
  /// The best is first.
  std::vector<Beam> finished_;
};

}  // namespace rushlight::text
