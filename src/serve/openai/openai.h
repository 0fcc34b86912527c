#pragma once

// The requests and responses of OpenAI's completions, embeddings and transcriptions.

#include "rushlight/tasks.h"
#include "serve/openai/form.h"
#include "text/value.h"

namespace rushlight::serve {

/// A model, or one with an adapter, under the name that clients give.
struct Offer {
  std::string name;
  Task task;
  std::filesystem::path adapter;

  /// Throws unless it generates.
  const LanguageModel& model() const { return task.language_model(); }
  bool chats() const { return task.can("generate") && model().has_chat_format(); }
};

std::string embeddings_for(const Offer& offer, const text::Value& request);

/// A request for a transcription or a translation.
class Hearing {
 public:
  /// Throws an input error if it is wrong, or asks for what we lack.
  Hearing(const Offer& offer, const Form& form, bool translates);

  bool streams() const { return streams_; }
  /// Hears some more, and returns false at the end.
  bool next();
  /// The events of a stream that have come since the last call.
  std::vector<std::string> new_events();
  std::string_view content_type() const;
  std::string whole() const;

 private:
  std::string format_;
  bool streams_;
  bool translates_;
  Transcript transcript_;
  bool has_ended_ = false;
  size_t sent_bytes_ = 0;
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
  size_t characters_ = 0;
};

}  // namespace rushlight::serve
