#pragma once

// The requests and responses of OpenAI's chat completions and completions.

#include "rushlight/text.h"
#include "text/value.h"

namespace rushlight::serve {

/// A model, or one with an adapter, under the name that clients give.
struct Offer {
  std::string name;
  LanguageModel model;
  std::filesystem::path adapter;
};

/// Throws an input error if the request is wrong, or asks for what we lack.
Reply start_reply(const Offer& offer, const text::Value& request, bool is_chat);

/// Writes one reply as a response, or as the events of a stream.
class Completion {
 public:
  Completion(const Offer& offer, const text::Value& request, bool is_chat);

  /// What the reply has gained since the last call, if anything.
  std::optional<text::Value> next_chunk(const Reply& reply);
  /// The events that end a stream.
  text::List last_chunks(const Reply& reply) const;
  text::Value whole(const Reply& reply);

 private:
  text::Dict envelope(text::List choices, bool is_chunk) const;
  text::Value choice(text::Value content, text::Value logprobs, text::Value finish, bool is_chunk) const;
  text::Value new_logprobs(const Reply& reply);
  text::List calls_of(const Reply& reply, bool is_chunk) const;

  const Offer& offer_;
  text::Value request_;
  bool is_chat_;
  std::string id_;
  int64_t created_;
  bool has_started_ = false;
  // How much of each has been sent.
  size_t text_bytes_ = 0;
  size_t reasoning_bytes_ = 0;
  size_t logprobs_ = 0;
  int64_t characters_ = 0;
};

}  // namespace rushlight::serve
