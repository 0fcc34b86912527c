#include <cmath>
#include <set>

#include "base/letter_case.h"
#include "base/text.h"
#include "tasks/speech/timestamps.h"

namespace rushlight::tasks {
namespace {

using text::Cache;
using text::Decoder;

// A window has no speech if the model says so, and is also unsure of its text. These are Whisper's own
// limits.
constexpr double kLeastSilence = 0.6;
constexpr double kLeastLogprob = -1;

std::span<float> logits_after(std::span<const int32_t> sequence, Cache& cache, Decoder& decoder) {
  while (true) {
    const int64_t lacking = std::ssize(sequence) - cache.size();
    const int64_t count = decoder.chunk_length(cache, lacking, lacking);
    const Decoder::Work work{&cache, sequence.subspan(cache.size(), count), count == lacking ? 1 : 0};
    const std::span<float> logits = decoder.run({&work, 1}, nullptr);
    if (count == lacking) return logits;
  }
}

/// Whether most of the pairs of neighbours in its second half are repeats.
bool goes_in_circles(std::span<const int32_t> tokens) {
  std::set<std::pair<int32_t, int32_t>> pairs;
  for (size_t i = tokens.size() / 2 + 1; i < tokens.size(); ++i) pairs.emplace(tokens[i - 1], tokens[i]);
  return pairs.size() < tokens.size() / 6;
}

struct Attempt {
  struct Choice {
    double logprob;
    /// Whether the model would rather have opened a bracket, as it does for "[Music]", which is banned.
    bool hears_noise;
  };

  Tokens tokens;
  std::vector<Choice> choices;
  double logprob = 0;
  bool has_stopped = false;
};

/// Whisper makes up words for a noise that it may not name, and is unsure of them. Those become `blank`,
/// which ends the tokens that are text.
Tokens without_made_up_words(const Attempt& made, int32_t blank) {
  Tokens tokens = made.tokens;
  // A model grows sure of whatever it repeats, so only the first use of a token counts.
  std::set<int32_t> seen;
  bool follows_made_up = false;
  for (size_t begin = 0, end = 0; begin < tokens.size(); begin = end + 1) {
    double logprob = 0;
    size_t fresh = 0;
    for (end = begin; end < tokens.size() && tokens[end] < blank; ++end) {
      if (!seen.insert(tokens[end]).second) continue;
      logprob += made.choices[end].logprob;
      ++fresh;
    }
    if (end == begin) continue;
    const bool is_unsure = logprob < kLeastLogprob * static_cast<double>(fresh) || 3 * fresh <= end - begin;
    follows_made_up = is_unsure && (follows_made_up || made.choices[begin].hears_noise);
    if (follows_made_up)
      std::fill_n(&tokens[begin], end - begin, blank);
    else
      seen.clear();
  }
  return tokens;
}

class DecodingRecogniser final : public Recogniser {
 public:
  DecodingRecogniser(const Value& settings, std::shared_ptr<text::Loaded> model)
      : Recogniser(settings),
        model_(std::move(model)),
        settings_(settings),
        count_(std::min<int64_t>(model_->engine.decoder().logit_count(), INT32_MAX)),
        timestamps_{token("no_timestamps") + 1, setting(settings, "timestamp_step", 1, rate),
                    setting(settings, "latest_start", 0, count_), token("stop")},
        banned_first_(tokens_in(settings["banned_first"], count_)) {
    constexpr int64_t kLeastContext = 16;
    if (model_->language.source_length() == 0 || model_->language.start()->size() != 1 ||
        model_->language.context() < kLeastContext)
      fail(ErrorKind::kInput,
           "a model that writes timestamps is an encoder-decoder with one token to start from");
    for (const auto& [code, number] : settings["languages"].dict("languages"))
      languages_[code.text()] = token_in(number, count_);
  }

  Transcription checked(Transcription options) const override {
    text::expect_utf8(options.prompt, "the prompt");
    std::string& code = options.language = lower_case(options.language);
    // A region, as in en-US, makes no difference.
    code = code == "auto" ? "" : code.substr(0, code.find_first_of("-_"));
    if (const Value& named = settings_["names"][code]; named.is_given()) code = named.text();
    if (languages_.empty() && (options.translate || !(code.empty() || code == "en")))
      unsupported("this model knows only English, so it cannot {}",
                  options.translate ? "translate" : "take another language");
    if (!languages_.empty() && !code.empty() && !languages_.contains(code))
      fail(ErrorKind::kInput, "this model has no language '{:.80}'; choose from {}", code,
           join(languages_, ", ", [](const auto& entry) { return entry.first; }));
    return options;
  }

  Heard hear(std::span<const float> samples, bool /*is_last*/, Transcription& options) const override {
    io::Array padded = io::new_array("", DType::kFloat32, std::array{window});
    const std::span<float> all = io::floats_in(padded);
    std::fill(std::ranges::copy(samples, all.begin()).out, all.end(), 0.F);
    Tokens written;
    model_->engine.with_decoder([&](Decoder& decoder) {
      Cache cache = decoder.layout().empty(0);
      cache.sources = {{0, padded}};
      written = decode(cache, decoder, options);
      decoder.layout().cut(cache, 0);
    });
    return timestamps_.divide(written, std::ssize(samples), model_->tokenizer);
  }

 private:
  int32_t token(std::string_view name) const { return token_in(settings_[name], count_); }

  Tokens opening(const std::string& prompt) const {
    Tokens tokens;
    if (!prompt.empty()) {
      model_->tokenizer.encode(
          {" " + std::string(text::trim_front(text::trim_back(prompt))), text::Mark::kPlain}, true, tokens);
      tokens.erase(tokens.begin(),
                   tokens.end() - std::min<int64_t>(std::ssize(tokens), model_->language.context() / 2 - 1));
      tokens.insert(tokens.begin(), token("before_prompt"));
    }
    tokens.push_back(model_->language.start()->Get(0));
    return tokens;
  }

  Tokens decode(Cache& cache, Decoder& decoder, Transcription& options) const {
    Tokens prompt = opening(options.prompt);
    const std::span<const float> odds = logits_after(prompt, cache, decoder);
    const double silence = std::exp(odds[token("no_speech")] - text::log_sum_exp(odds));
    std::string language = options.language;
    if (!languages_.empty()) {
      if (language.empty())
        language = std::ranges::max_element(languages_, {}, [&](const auto& entry) {
                     return odds[entry.second];
                   })->first;
      prompt.insert(prompt.end(),
                    {languages_.at(language), token(options.translate ? "translate" : "transcribe")});
    }
    if (!options.timestamps) prompt.push_back(token("no_timestamps"));
    Attempt best = attempt(prompt, 0, options.timestamps, cache, decoder);
    if (silence > kLeastSilence && best.logprob < kLeastLogprob * static_cast<double>(best.tokens.size() + 1))
      return {};
    // Greedy decoding can get caught in a loop, which chance breaks.
    for (int fifths = 1; fifths <= 5 && !best.has_stopped && goes_in_circles(best.tokens); ++fifths)
      best = attempt(prompt, fifths / 5.0, options.timestamps, cache, decoder);
    Tokens kept = without_made_up_words(best, timestamps_.stop);
    if (std::ranges::any_of(kept, [&](int32_t each) { return each < timestamps_.stop; }))
      options.language = language;
    return kept;
  }

  bool is_bracket(int64_t token) const {
    if (token >= timestamps_.stop) return false;
    const std::string spelling(model_->tokenizer.bytes_of(static_cast<int32_t>(token), false));
    return text::trim_front(spelling) == "[" || text::trim_front(spelling) == "(";
  }

  Attempt attempt(Tokens sequence, double temperature, bool has_timestamps, Cache& cache,
                  Decoder& decoder) const {
    text::Sampler sampler({.temperature = temperature, .seed = 0}, model_->language.generation());
    decoder.layout().cut(cache, std::min<int64_t>(cache.size(), std::ssize(sequence) - 1));
    Attempt made;
    while (!made.has_stopped && std::ssize(sequence) < model_->language.context()) {
      const std::span<float> logits = logits_after(sequence, cache, decoder);
      const bool opens = made.tokens.empty() || timestamps_.has(made.tokens.back());
      const bool hears_noise = opens && is_bracket(text::likeliest_of(logits));
      const double free_total = hears_noise ? text::log_sum_exp(logits) : 0;
      sampler.adjust(logits, sequence);
      for (const int32_t banned : made.tokens.empty() ? banned_first_ : Tokens()) logits[banned] = -HUGE_VALF;
      if (has_timestamps) timestamps_.constrain(logits, made.tokens);
      const int32_t chosen = sampler.choose(logits);
      const double logprob = logits[chosen] - text::log_sum_exp(logits);
      made.logprob += logprob;
      made.choices.push_back({hears_noise ? logits[chosen] - free_total : logprob, hears_noise});
      made.has_stopped = chosen == timestamps_.stop;
      if (!made.has_stopped) made.tokens.push_back(chosen);
      sequence.push_back(chosen);
    }
    return made;
  }

  std::shared_ptr<text::Loaded> model_;
  Value settings_;
  int64_t count_;
  Timestamps timestamps_;
  Tokens banned_first_;
  std::map<std::string, int32_t> languages_;
};

}  // namespace

std::shared_ptr<const Recogniser> decoding_recogniser(const Value& settings,
                                                      std::shared_ptr<text::Loaded> model) {
  return std::make_shared<DecodingRecogniser>(settings, std::move(model));
}

}  // namespace rushlight::tasks
