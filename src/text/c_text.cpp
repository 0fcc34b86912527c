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
  Chat chat;
};

struct rushlight_reply {
  Reply reply;
  std::optional<std::string> piece;
};

namespace {

template <class T>
T* given(T* pointer, std::string_view name) {
  if (pointer == nullptr) fail(ErrorKind::kInput, "the {} is NULL", name);
  return pointer;
}

/// `make` returns what the new handle holds.
template <class Handle, class Make>
rushlight_status create(Handle** handle, rushlight_error* error, Make make) {
  return guarded(error, [&] {
    *given(handle, "place for the result") = nullptr;
    *handle = new Handle{make()};
  });
}

template <class Open>
rushlight_status load(const rushlight_options* wanted, rushlight_language_model** model,
                      rushlight_error* error, Open open) {
  return create(model, error, [&] {
    const host::LoadOptions options(wanted);
    return LanguageModel(open(options.data), options.model);
  });
}

Sampling from_c(const rushlight_sampling* wanted) {
  if (wanted == nullptr) return {};
  host::check_reserved(wanted->reserved);
  const auto set = [](auto value) { return value != 0 ? std::optional(value) : std::nullopt; };
  return {set(wanted->temperature),        set(wanted->top_k), set(wanted->top_p),
          set(wanted->repetition_penalty), set(wanted->seed),  set(wanted->max_tokens)};
}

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

rushlight_status rushlight_generate(const rushlight_language_model* model, const char* prompt,
                                    const rushlight_sampling* sampling, rushlight_reply** reply,
                                    rushlight_error* error) {
  return create(reply, error, [&] {
    return given(model, "model")->model.generate(given(prompt, "prompt"), from_c(sampling));
  });
}

rushlight_status rushlight_chat_start(const rushlight_language_model* model, const char* system,
                                      int drop_oldest, rushlight_chat** chat, rushlight_error* error) {
  return create(chat, error, [&] {
    return Chat(given(model, "model")->model,
                {system != nullptr ? std::optional<std::string>(system) : std::nullopt, drop_oldest != 0});
  });
}

rushlight_status rushlight_chat_send(rushlight_chat* chat, const char* message,
                                     const rushlight_sampling* sampling, rushlight_reply** reply,
                                     rushlight_error* error) {
  return create(reply, error,
                [&] { return given(chat, "chat")->chat.send(given(message, "message"), from_c(sampling)); });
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
