#include "rushlight/c_text.h"

#include <utility>

#include "text/c_handles.h"
#include "text/value.h"

using namespace rushlight;  // NOLINT(google-build-using-namespace)
using host::create;
using host::given;
using host::given_path;
using host::guarded;
using text::fill;
using text::from_c;

struct rushlight_chat : rushlight_language_model {
  Chat chat;
};

Sampling text::from_c(const rushlight_sampling* wanted, const LanguageModel& model) {
  if (wanted == nullptr) return {};
  host::check_reserved(wanted->reserved);
  Sampling sampling = wanted->json != nullptr ? model.read_settings(wanted->json) : Sampling();
  const auto set = [](auto& field, auto value) {
    if (value != 0) field = value;
  };
  set(sampling.temperature, wanted->temperature);
  set(sampling.top_k, wanted->top_k);
  set(sampling.top_p, wanted->top_p);
  set(sampling.repetition_penalty, wanted->repetition_penalty);
  set(sampling.seed, wanted->seed);
  set(sampling.max_tokens, wanted->max_tokens);
  return sampling;
}

namespace {

static_assert(RUSHLIGHT_END_STOP_STRING == static_cast<int>(Reply::End::kStopString));

template <class Open>
rushlight_status load(const rushlight_options* wanted, rushlight_language_model** model,
                      rushlight_error* error, Open open, const rushlight_program* draft = nullptr) {
  return create(model, error, [&] {
    const host::LoadOptions options(wanted);
    return new rushlight_language_model{
        options.delegates, LanguageModel(open(options.data), options.model,
                                         draft != nullptr ? std::optional(draft->program) : std::nullopt)};
  });
}

/// `make` takes the settings.
template <class Handle, class Make>
rushlight_status start(Handle* handle, const rushlight_sampling* sampling, rushlight_reply** reply,
                       rushlight_error* error, Make make) {
  return create(reply, error, [&] {
    const rushlight_language_model& owner =
        *given(handle, std::is_same_v<Handle, rushlight_chat> ? "chat" : "model");
    return new rushlight_reply{owner.delegates, make(from_c(sampling, owner.model))};
  });
}

Messages messages_of(const char* json) { return Messages::from_json(given(json, "list of messages")); }

}  // namespace

rushlight_status rushlight_language_load(const char* path, const rushlight_options* options,
                                         rushlight_language_model** model, rushlight_error* error) {
  return load(options, model, error, [&](const auto& data) { return Program(given_path(path), data); });
}

rushlight_status rushlight_language_load_descriptor(int descriptor, int64_t offset, int64_t size,
                                                    const rushlight_options* options,
                                                    rushlight_language_model** model,
                                                    rushlight_error* error) {
  return load(options, model, error,
              [&](const auto& data) { return Program::from_descriptor(descriptor, offset, size, data); });
}

rushlight_status rushlight_language_load_program(const rushlight_program* program,
                                                 const rushlight_program* draft,
                                                 const rushlight_options* options,
                                                 rushlight_language_model** model, rushlight_error* error) {
  return load(
      options, model, error, [&](const auto& /*data*/) { return given(program, "program")->program; }, draft);
}

int64_t rushlight_language_context(const rushlight_language_model* model) {
  return model != nullptr ? model->model.context() : 0;
}

int rushlight_language_has_chat_format(const rushlight_language_model* model) {
  return model != nullptr && model->model.has_chat_format() ? 1 : 0;
}

rushlight_status rushlight_encode(const rushlight_language_model* model, const char* text, size_t size,
                                  int special, rushlight_buffer* tokens, rushlight_error* error) {
  return fill(tokens, error, [&] {
    return given(model, "model")->model.encode({given(text, size, "text").data(), size}, special != 0);
  });
}

rushlight_status rushlight_decode(const rushlight_language_model* model, const int32_t* tokens, size_t count,
                                  rushlight_buffer* text, rushlight_error* error) {
  return fill(text, error,
              [&] { return given(model, "model")->model.decode(given(tokens, count, "list of tokens")); });
}

rushlight_status rushlight_prompt_of(const rushlight_language_model* model, const char* messages,
                                     const rushlight_sampling* sampling, rushlight_buffer* tokens,
                                     rushlight_error* error) {
  return fill(tokens, error, [&] {
    const LanguageModel& own = given(model, "model")->model;
    return own.prompt_of(messages_of(messages), from_c(sampling, own));
  });
}

rushlight_status rushlight_logits(const rushlight_language_model* model, const int32_t* tokens, size_t count,
                                  rushlight_buffer* logits, rushlight_error* error) {
  return fill(logits, error,
              [&] { return given(model, "model")->model.logits(given(tokens, count, "list of tokens")); });
}

rushlight_status rushlight_complete_tokens(const rushlight_language_model* model, const int32_t* tokens,
                                           size_t count, const rushlight_sampling* sampling,
                                           rushlight_reply** reply, rushlight_error* error) {
  return start(model, sampling, reply, error, [&](const Sampling& settings) {
    return model->model.complete(given(tokens, count, "list of tokens"), settings);
  });
}

rushlight_status rushlight_generate(const rushlight_language_model* model, const char* prompt,
                                    const rushlight_sampling* sampling, rushlight_reply** reply,
                                    rushlight_error* error) {
  return start(model, sampling, reply, error, [&](const Sampling& settings) {
    return model->model.generate(given(prompt, "prompt"), settings);
  });
}

rushlight_status rushlight_generate_messages(const rushlight_language_model* model, const char* messages,
                                             const rushlight_sampling* sampling, rushlight_reply** reply,
                                             rushlight_error* error) {
  return start(model, sampling, reply, error, [&](const Sampling& settings) {
    return model->model.generate(messages_of(messages), settings);
  });
}

rushlight_status rushlight_complete(const rushlight_language_model* model, const char* text,
                                    const rushlight_sampling* sampling, rushlight_reply** reply,
                                    rushlight_error* error) {
  return start(model, sampling, reply, error, [&](const Sampling& settings) {
    return model->model.complete(given(text, "text"), settings);
  });
}

rushlight_status rushlight_chat_start(const rushlight_language_model* model, const char* system,
                                      int drop_oldest, rushlight_chat** chat, rushlight_error* error) {
  return create(chat, error, [&] {
    const ChatOptions options{system != nullptr ? std::optional<std::string>(system) : std::nullopt,
                              drop_oldest != 0};
    return new rushlight_chat{*given(model, "model"), Chat(model->model, options)};
  });
}

rushlight_status rushlight_chat_send(rushlight_chat* chat, const char* message,
                                     const rushlight_sampling* sampling, rushlight_reply** reply,
                                     rushlight_error* error) {
  return start(chat, sampling, reply, error, [&](const Sampling& settings) {
    return chat->chat.send(given(message, "message"), settings);
  });
}

rushlight_status rushlight_chat_send_messages(rushlight_chat* chat, const char* messages,
                                              const rushlight_sampling* sampling, rushlight_reply** reply,
                                              rushlight_error* error) {
  return start(chat, sampling, reply, error,
               [&](const Sampling& settings) { return chat->chat.send(messages_of(messages), settings); });
}

rushlight_status rushlight_chat_json(const rushlight_chat* chat, rushlight_buffer* json,
                                     rushlight_error* error) {
  return fill(json, error, [&] {
    const Chat& own = given(chat, "chat")->chat;
    text::List turns;
    for (const auto& [message, reply] : own.turns()) turns.emplace_back(text::List{message, reply});
    return to_json(text::Dict{{"system", own.system() ? text::Value(*own.system()) : nullptr},
                              {"turns", turns},
                              {"dropped", own.dropped()}});
  });
}

rushlight_status rushlight_chat_save_with_cache(const rushlight_chat* chat, const char* path,
                                                rushlight_error* error) {
  return guarded(error, [&] { given(chat, "chat")->chat.save(given_path(path), true); });
}

rushlight_status rushlight_chat_save(const rushlight_chat* chat, const char* path, rushlight_error* error) {
  return guarded(error, [&] { given(chat, "chat")->chat.save(given_path(path)); });
}

rushlight_status rushlight_chat_restore(rushlight_chat* chat, const char* path, rushlight_error* error) {
  return guarded(error, [&] { given(chat, "chat")->chat.restore(given_path(path)); });
}

rushlight_status rushlight_reply_next(rushlight_reply* reply, const char** text, size_t* size,
                                      rushlight_error* error) {
  return guarded(error, [&] {
    *given(text, "place for the text") = nullptr;
    const std::optional<std::string>& piece = reply->piece = given(reply, "reply")->reply.next();
    if (piece) *text = piece->c_str();
    if (size != nullptr) *size = piece ? piece->size() : 0;
  });
}

rushlight_status rushlight_reply_json(const rushlight_reply* reply, rushlight_buffer* json,
                                      rushlight_error* error) {
  return fill(json, error, [&] { return given(reply, "reply")->reply.json(); });
}

const char* rushlight_reply_reasoning(const rushlight_reply* reply, size_t* size) {
  if (size != nullptr) *size = reply != nullptr ? reply->reply.reasoning().size() : 0;
  return reply != nullptr ? reply->reply.reasoning().c_str() : "";
}

rushlight_end rushlight_reply_end(const rushlight_reply* reply) {
  return reply != nullptr ? static_cast<rushlight_end>(reply->reply.end()) : RUSHLIGHT_END_FAILED;
}

rushlight_speed rushlight_reply_speed(const rushlight_reply* reply) {
  if (reply == nullptr) return {};
  const Reply::Speed speed = reply->reply.speed();
  return {speed.prompt_tokens, std::ssize(reply->reply.tokens()), speed.prompt_tokens_per_second,
          speed.tokens_per_second};
}

void rushlight_reply_cancel(rushlight_reply* reply) {
  if (reply != nullptr) reply->reply.cancel();
}

void rushlight_buffer_free(rushlight_buffer* buffer) {
  if (buffer != nullptr) delete[] static_cast<std::byte*>(std::exchange(*buffer, {}).data);
}

void rushlight_reply_free(rushlight_reply* reply) { delete reply; }
void rushlight_chat_free(rushlight_chat* chat) { delete chat; }
void rushlight_language_free(rushlight_language_model* model) { delete model; }
