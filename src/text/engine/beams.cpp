#include "text/engine/beams.h"

#include <chrono>
#include <cmath>
#include <utility>

#include "base/throw.h"

namespace rushlight::text {

std::unique_ptr<BeamSearch> BeamSearch::of(const Sampling& sampling, const language::Language& language,
                                           Job& job) {
  constexpr int64_t kMostBeams = 16;
  const language::Generation* own = language.generation();
  const bool suits =
      job.writer->is_plain() && sampling.presence_penalty == 0 && sampling.frequency_penalty == 0;
  const int64_t width = sampling.num_beams.value_or(own != nullptr && suits ? own->num_beams() : 1);
  const double penalty = sampling.length_penalty.value_or(own != nullptr ? own->length_penalty() : 1);
  if (width < 1 || width > kMostBeams)
    fail(ErrorKind::kInput, "num_beams is {}, but must be from 1 to {}", width, kMostBeams);
  if (!(std::abs(penalty) <= 10))
    fail(ErrorKind::kInput, "length_penalty is {}, but must be from -10 to 10", penalty);
  if (width == 1) return nullptr;
  if (!suits)
    fail(ErrorKind::kInput,
         "a beam search takes a temperature of 0, and no logprobs, schema, choices, tools, presence_penalty "
         "or frequency_penalty");
  return std::make_unique<BeamSearch>(job, width, penalty, own != nullptr ? own->early_stopping() : 0);
}

void BeamSearch::add_candidates(size_t beam, std::span<float> logits, size_t most,
                                std::vector<Candidate>& best) const {
  const Beam& own = beams_[beam];
  const float total = log_sum_exp(logits);
  if (!std::isfinite(total))
    fail(ErrorKind::kFailure, "no token can be chosen: the model's largest logit is {}", total);
  for (float& logit : logits) logit -= total;
  job_.writer->adjust(logits, own.sequence, std::ssize(own.sequence) - std::ssize(job_.sequence));
  float least = best.size() < most ? -HUGE_VALF : best.back().score;
  for (int32_t token = 0; token < std::ssize(logits); ++token) {
    const float score = own.score + logits[token];
    if (score <= least) continue;
    best.insert(std::ranges::upper_bound(best, score, std::greater(), &Candidate::score),
                {score, beam, token});
    if (best.size() > most) best.pop_back();
    if (best.size() == most) least = best.back().score;
  }
}

std::vector<BeamSearch::Candidate> BeamSearch::likeliest(Decoder& decoder) {
  const language::Language& language = decoder.language();
  // Enough of them go on, however many stop.
  const size_t most = width_ * std::max<size_t>(2, 1 + language.stop_tokens()->size());
  const size_t count = std::min<size_t>(decoder.logit_count(), language.tokenizer()->ends()->size());
  const size_t together = language.is_batched() ? language.chunk() : 1;
  std::vector<Candidate> best;
  for (size_t first = 0; first < beams_.size(); first += together) {
    std::vector<Decoder::Work> works;
    for (Beam& beam : std::span(beams_).subspan(first, std::min(together, beams_.size() - first)))
      works.push_back({&beam.cache, std::span(beam.sequence).last(1), 1});
    const std::span<float> logits = decoder.run(works, job_.adapter.get());
    for (size_t row = 0; row < works.size(); ++row)
      add_candidates(first + row, logits.subspan(row * decoder.logit_count(), count), most, best);
  }
  return best;
}

float BeamSearch::normalized(float score, int64_t length) const {
  return static_cast<float>(score / std::pow(length, length_penalty_));
}

bool BeamSearch::can_improve(int64_t written, int64_t most) const {
  if (beams_.empty() || finished_.size() < width_) return !beams_.empty();
  const int64_t length = early_stopping_ < 0 && length_penalty_ > 0 ? most : written;
  return early_stopping_ <= 0 && normalized(beams_[0].score, length) > finished_.back().score;
}

void BeamSearch::step(Decoder& decoder) {
  const auto start = std::chrono::steady_clock::now();
  advance(decoder);
  seconds_ += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

void BeamSearch::advance(Decoder& decoder) {
  if (beams_.empty()) {
    beams_.push_back({job_.sequence, 0, decoder.layout().empty(job_.adapter ? job_.adapter->checksum() : 0)});
    beams_[0].cache.sources = job_.sources;
  }
  Cache& first = beams_[0].cache;
  if (const int64_t lacking = std::ssize(job_.sequence) - 1 - first.size(); lacking > 0) {
    const Decoder::Work prompt{
        &first, std::span(job_.sequence).subspan(first.size(), decoder.chunk_length(first, lacking, lacking)),
        0};
    decoder.run({&prompt, 1}, job_.adapter.get());
    return;
  }
  const int64_t written = std::ssize(beams_[0].sequence) + 1 - std::ssize(job_.sequence);
  const int64_t most =
      std::min(job_.writer->tokens_left(), decoder.language().context() - std::ssize(job_.sequence));
  std::vector<Beam> next;
  for (size_t rank = 0; const Candidate& candidate : likeliest(decoder)) {
    const bool ends = written == most || job_.writer->is_stop(candidate.token);
    if ((ends ? rank : next.size()) < width_) {
      const Beam& from = beams_[candidate.beam];
      Beam grown{from.sequence, ends ? normalized(candidate.score, written) : candidate.score,
                 ends ? Cache() : from.cache};
      grown.sequence.push_back(candidate.token);
      (ends ? finished_ : next).push_back(std::move(grown));
    }
    ++rank;
  }
  std::ranges::stable_sort(finished_, std::greater(), &Beam::score);
  finished_.resize(std::min(finished_.size(), width_));
  std::swap(beams_, next);
  if (!can_improve(written, most)) std::ranges::move(std::exchange(beams_, {}), std::back_inserter(next));
  for (Beam& dropped : next) decoder.layout().cut(dropped.cache, 0);
  if (beams_.empty() && finished_.empty())
    fail(ErrorKind::kFailure, "no token can be chosen: the settings forbid all");
}

Piece BeamSearch::next() {
  const Tokens& best = finished_[0].sequence;
  const int32_t token = best[job_.sequence.size()];
  Piece piece = job_.writer->add(token, job_.sequence);
  job_.sequence.push_back(token);
  piece.speed.tokens_per_second = static_cast<double>(++given_) / seconds_;
  piece.is_out_of_room = !piece.is_last() && job_.sequence.size() == best.size();
  return piece;
}

}  // namespace rushlight::text
