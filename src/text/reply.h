#pragma once

#include <atomic>

#include "text/engine.h"
#include "text/sampler.h"

namespace rushlight {
namespace text {

/// What a reply has made so far. A chat holds on to it.
struct Generated {
  std::string text;
  Tokens tokens;
  std::atomic<bool> is_cancelled = false;
};

}  // namespace text

struct Reply::State {
  State(std::shared_ptr<text::Engine> engine, const Sampling& sampling)
      : engine(std::move(engine)), sampler(sampling, this->engine->language().generation()) {}

  std::string step();

  std::shared_ptr<text::Engine> engine;
  text::Sampler sampler;
  /// The prompt, and then what was generated.
  text::Tokens sequence;
  /// Whether the reply is text of its own, and not the rest of the prompt's.
  bool starts_text = false;
  /// If set, it gives a shorter sequence when the context is full, or throws.
  std::function<text::Tokens()> make_room;
  std::shared_ptr<text::Generated> generated = std::make_shared<text::Generated>();

  End end = End::kNotYet;
  std::string unfinished_bytes;
  std::vector<float> logits;
  /// Of prefill and of decode.
  std::array<int64_t, 2> counts{};
  std::array<double, 2> seconds{};
};

}  // namespace rushlight
