#include "text/engine/drafter.h"

#include <algorithm>

#include "text/sampler.h"

namespace rushlight::text {

void RowCost::add(int64_t rows, double seconds) {
  if (rows == 1) {
    // A run is often delayed, and never hastened.
    single_seconds_ = single_seconds_ > 0 ? std::min(seconds, single_seconds_ * 1.1) : seconds;
  } else if (single_seconds_ > 0) {
    const double seen = (seconds / single_seconds_ - 1) / static_cast<double>(rows - 1);
    // Below the upper bound, the likeliest guesses are still made, and so still timed.
    share_ += (std::clamp(seen, 0.02, 0.75) - share_) / 16;
  }
}

void Drafter::Record::add(bool is_hit) {
  constexpr double kKept = 0.95;
  hits = hits * kKept + (is_hit ? 1 : 0);
  tries = tries * kKept + 1;
}

double Drafter::Record::chance(double expected) const {
  // What is expected counts as so many guesses.
  constexpr double kWeight = 3;
  return (hits + kWeight * expected) / (tries + kWeight);
}

Drafter::Match Drafter::longest_match(std::span<const int32_t> sequence) {
  Match best;
  const int64_t size = std::ssize(sequence);
  for (int64_t end = size - 1; end > 0 && best.length < kLongestMatch; --end) {
    int64_t length = 0;
    while (length < std::min(end, kLongestMatch) && sequence[end - 1 - length] == sequence[size - 1 - length])
      ++length;
    if (length > best.length) best = {end, length};
  }
  return best;
}

double Drafter::chance_after(int64_t length) const {
  length = std::min(length, kLongestMatch);
  // From an eighth after one token to nine tenths after a dozen.
  const auto count = static_cast<double>(length);
  return matches_[length].chance(std::min(0.9, 1.3 * count / (count + 6) - 0.05));
}

Tokens Drafter::from_ngrams(std::span<const int32_t> sequence, int64_t most, double price) const {
  const Match match = longest_match(sequence);
  Tokens guesses;
  for (double chance = 1; match.length > 0 && std::ssize(guesses) < most;) {
    chance *= chance_after(match.length + std::ssize(guesses));
    if (chance < price) break;
    const size_t source = match.end + guesses.size();
    guesses.push_back(source < sequence.size() ? sequence[source] : guesses[source - sequence.size()]);
  }
  return guesses;
}

Tokens Drafter::from_model(std::span<const int32_t> sequence, int64_t most, double price, Decoder& model) {
  constexpr double kExpected = 0.75;
  const double each = model_.chance(kExpected);
  most = std::min(most, model.language().context() - std::ssize(sequence));
  if (each < price || most < 1) {
    // It forgets its misses in the end, and tries again.
    model_ = {model_.hits * 0.98, model_.tries * 0.98};
    return {};
  }
  Cache& cache = cache_ ? *cache_ : cache_.emplace(model.layout().empty(0));
  Tokens all(sequence.begin(), sequence.end());
  model.reuse(cache, all);
  for (double chance = each; chance >= price && std::ssize(all) < std::ssize(sequence) + most;) {
    const int64_t lacking = std::ssize(all) - cache.size();
    const int64_t count = model.chunk_length(cache, lacking, lacking);
    const Decoder::Work work{&cache, std::span(all).subspan(cache.size(), count), count == lacking ? 1 : 0};
    const std::span<const float> logits =
        model.run({&work, 1}, nullptr)
            .first(work.wanted *
                   std::min<int64_t>(model.logit_count(), model.language().tokenizer()->ends()->size()));
    if (logits.empty()) continue;
    all.push_back(likeliest_of(logits));
    chance *= each;
  }
  Tokens guesses(all.begin() + std::ssize(sequence), all.end());
  awaited_.assign(guesses.rbegin(), guesses.rend());
  return guesses;
}

Tokens Drafter::draft(std::span<const int32_t> sequence, int64_t most, double price, Decoder* model,
                      double model_price) {
  awaited_.clear();
  Tokens guesses = from_ngrams(sequence, most, price);
  if (guesses.size() > 1 || model == nullptr) return guesses;
  Tokens other = from_model(sequence, most, price + model_price, *model);
  return other.empty() ? guesses : other;
}

void Drafter::observe(std::span<const int32_t> sequence, int32_t token) {
  if (const Match match = longest_match(sequence); match.length > 0)
    matches_[match.length].add(sequence[match.end] == token);
  if (awaited_.empty()) return;
  model_.add(awaited_.back() == token);
  awaited_.resize(awaited_.back() == token ? awaited_.size() - 1 : 0);
}

void Drafter::finish(Decoder* model) {
  if (cache_) model->remember(std::make_shared<Cache>(*std::move(cache_)));
  cache_.reset();
}

}  // namespace rushlight::text
