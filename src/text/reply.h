#pragma once

#include "text/engine/beams.h"
#include "text/loaded.h"

namespace rushlight {
namespace text {

/// What has been read of a reply. A chat holds on to it.
struct Generated {
  std::string text;
  std::string reasoning;
  std::vector<ToolCall> tool_calls;
  Tokens tokens;
};

/// Throws if the prompt or a setting is wrong.
Reply start_reply(const std::shared_ptr<Loaded>& loaded, Prompt prompt, const Sampling& sampling,
                  const Expectation& expected);

}  // namespace text

struct Reply::State {
  /// It writes nothing, and ends with the logits after its prompt.
  explicit State(std::shared_ptr<text::Loaded> loaded) : loaded(std::move(loaded)) {}
  /// Throws if a setting is wrong.
  State(std::shared_ptr<text::Loaded> loaded, const Sampling& sampling, const text::Expectation& expected);
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() { job->is_cancelled = true; }

  void start(text::Prompt prompt);
  std::optional<text::Piece> next_piece();
  std::string step();
  std::string add(text::ReplyParser::Parts parts);

  std::shared_ptr<text::Loaded> loaded;
  std::shared_ptr<text::Job> job = std::make_shared<text::Job>();
  /// If set, it takes the place of the engine.
  std::unique_ptr<text::BeamSearch> beams;
  /// If set, it gives a shorter sequence when the context is full, or throws.
  std::function<text::Prompt()> make_room;
  std::shared_ptr<text::Generated> generated = std::make_shared<text::Generated>();

  End end = End::kNotYet;
  bool is_out_of_room = false;
  bool wants_tokens = true;
  std::vector<Logprob> logprobs;
  int64_t prompt_length = 0;
  Speed speed;
};

}  // namespace rushlight
