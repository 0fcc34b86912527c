#include "rushlight/c_text.h"

#include "base/throw.h"
#include "host/c_interface.h"
#include "rushlight/text.h"

using namespace rushlight;  // NOLINT(google-build-using-namespace)
using host::guarded;

struct rushlight_language_model {
  LanguageModel model;
};

struct rushlight_chat {
  LanguageModel model;
  Chat chat;
};

struct rushlight_reply {
  Reply reply;
  std::optional<std::string> piece;
  std::string json;
};

namespace {

template <class T>
T* given(T* pointer, std::string_view name) {
  if (pointer == nullptr) fail(ErrorKind::kInput, "the {} is NULL", name);
  return pointer;
}

template <class Handle, class Make>
rushlight_status create(Handle** handle, rushlight_error* error, Make make) {
  return guarded(error, [&] {
    *given(handle, "place for the result") = nullptr;
    *handle = new Handle(make());
  });
}

template <class Open>
rushlight_status load(const rushlight_options* wanted, rushlight_language_model** model,
                      rushlight_error* error, Open open, const char* draft = nullptr) {
  return create(model, error, [&] {
    const host::LoadOptions options(wanted);
    return rushlight_language_model{
        LanguageModel(open(options.data), options.model,
                      draft != nullptr ? std::optional(Program(draft, options.data)) : std::nullopt)};
  });
}

Sampling from_c(const rushlight_sampling* wanted, const LanguageModel& model) {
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

/// `make` takes the settings.
template <class Handle, class Make>
rushlight_status start(Handle* handle, const rushlight_sampling* sampling, rushlight_reply** reply,
                       rushlight_error* error, Make make) {
  return create(reply, error, [&] {
    const LanguageModel& model =
        given(handle, std::is_same_v<Handle, rushlight_chat> ? "chat" : "model")->model;
    return rushlight_reply{make(from_c(sampling, model))};
  });
}

Messages messages_of(const char* json) { return Messages::from_json(given(json, "list of messages")); }

}  // namespace

rushlight_status rushlight_language_load(const char* path, const rushlight_options* options,
                                         rushlight_language_model** model, rushlight_error* error) {
  return load(options, model, error, [&](const auto& data) { return Program(given(path, "path"), data); });
}

rushlight_status rushlight_language_load_descriptor(int descriptor, int64_t offset, int64_t size,
                                                    const rushlight_options* options,
                                                    rushlight_language_model** model,
                                                    rushlight_error* error) {
  return load(options, model, error,
              [&](const auto& data) { return Program::from_descriptor(descriptor, offset, size, data); });
}

rushlight_status rushlight_language_load_with_draft(const char* path, const char* draft,
                                                    const rushlight_options* options,
                                                    rushlight_language_model** model,
                                                    rushlight_error* error) {
  return load(
      options, model, error, [&](const auto& data) { return Program(given(path, "path"), data); }, draft);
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
    return rushlight_chat{given(model, "model")->model, Chat(model->model, options)};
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

rushlight_status rushlight_chat_save_with_cache(const rushlight_chat* chat, const char* path,
                                                rushlight_error* error) {
  return guarded(error, [&] { given(chat, "chat")->chat.save(given(path, "path"), true); });
}

rushlight_status rushlight_chat_save(const rushlight_chat* chat, const char* path, rushlight_error* error) {
  return guarded(error, [&] { given(chat, "chat")->chat.save(given(path, "path")); });
}

rushlight_status rushlight_chat_restore(rushlight_chat* chat, const char* path, rushlight_error* error) {
  return guarded(error, [&] { given(chat, "chat")->chat.restore(given(path, "path")); });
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

rushlight_status rushlight_reply_json(rushlight_reply* reply, const char** json, rushlight_error* error) {
  return guarded(error, [&] {
    *given(json, "place for the JSON") = nullptr;
    reply->json = given(reply, "reply")->reply.json();
    *json = reply->json.c_str();
  });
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

void rushlight_reply_free(rushlight_reply* reply) { delete reply; }
void rushlight_chat_free(rushlight_chat* chat) { delete chat; }
void rushlight_language_free(rushlight_language_model* model) { delete model; }
