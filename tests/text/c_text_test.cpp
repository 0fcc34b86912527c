#include "rushlight/c_text.h"

#include <gmock/gmock.h>

#include <filesystem>

#include "rushlight/text.h"

namespace {

using testing::HasSubstr;

template <class List>
List taken(rushlight_buffer& buffer) {
  const auto* first = static_cast<const typename List::value_type*>(buffer.data);
  List items(first, first + buffer.count);
  rushlight_buffer_free(&buffer);
  return items;
}

TEST(CText, RefusesTheSamplingOptionsOfALaterRelease) {
  const auto path = std::filesystem::path(RUSHLIGHT_RELEASED_FILES) / "version_1/llama.pte";
  rushlight_language_model* model = nullptr;
  ASSERT_EQ(rushlight_language_load(path.c_str(), nullptr, &model, nullptr), RUSHLIGHT_OK);
  rushlight_sampling sampling{.max_tokens = 1};
  rushlight_reply* reply = nullptr;
  EXPECT_EQ(rushlight_generate(model, "Hello", &sampling, &reply, nullptr), RUSHLIGHT_OK);
  rushlight_reply_free(reply);
  sampling.reserved[4] = 1;
  EXPECT_EQ(rushlight_generate(model, "Hello", &sampling, &reply, nullptr), RUSHLIGHT_UNSUPPORTED);
  rushlight_language_free(model);
}

TEST(CText, ATopKOfOneTakesTheLikeliestToken) {
  const auto path = std::filesystem::path(RUSHLIGHT_RELEASED_FILES) / "version_1/llama.pte";
  rushlight_language_model* model = nullptr;
  ASSERT_EQ(rushlight_language_load(path.c_str(), nullptr, &model, nullptr), RUSHLIGHT_OK);
  const auto answer = [&](const rushlight_sampling& sampling) {
    rushlight_reply* reply = nullptr;
    EXPECT_EQ(rushlight_generate(model, "Hello", &sampling, &reply, nullptr), RUSHLIGHT_OK);
    std::string all;
    for (const char* text = nullptr;
         rushlight_reply_next(reply, &text, nullptr, nullptr) == RUSHLIGHT_OK && text != nullptr;)
      all += text;
    rushlight_reply_free(reply);
    return all;
  };
  const std::string likeliest = answer({.max_tokens = 12});
  EXPECT_EQ(answer({.temperature = 9, .top_k = 1, .seed = 1, .max_tokens = 12}), likeliest);
  EXPECT_NE(answer({.temperature = 9, .top_k = INT64_MAX, .seed = 1, .max_tokens = 12}), likeliest);
  rushlight_language_free(model);
}

TEST(CText, TakesMessagesAndSettingsAsJson) {
  const auto path = std::filesystem::path(RUSHLIGHT_RELEASED_FILES) / "version_1/hybrid.pte";
  const std::string saved = testing::TempDir() + "with_cache.chat";
  constexpr const char* kMessages = R"([{"role": "user", "content": "Hi"}])";
  rushlight_language_model* model = nullptr;
  const rushlight_source source{.path = path.c_str()};
  rushlight_program* program = nullptr;
  ASSERT_EQ(rushlight_open(&source, nullptr, 0, &program, nullptr), RUSHLIGHT_OK);
  ASSERT_EQ(rushlight_language_load_program(program, program, nullptr, &model, nullptr), RUSHLIGHT_OK);
  rushlight_program_free(program);
  rushlight_reply* reply = nullptr;
  const auto finish = [&] {
    for (const char* text = "";
         text != nullptr && rushlight_reply_next(reply, &text, nullptr, nullptr) == RUSHLIGHT_OK;) {
    }
    rushlight_buffer json;
    EXPECT_EQ(rushlight_reply_json(reply, &json, nullptr), RUSHLIGHT_OK);
    EXPECT_EQ(rushlight_reply_end(reply), RUSHLIGHT_END_STOP_TOKEN);
    rushlight_reply_free(reply);
    return taken<std::string>(json);
  };
  rushlight_sampling sampling{.json = R"({"choices": ["né"], "enable_thinking": false})"};
  ASSERT_EQ(rushlight_generate_messages(model, kMessages, &sampling, &reply, nullptr), RUSHLIGHT_OK);
  EXPECT_THAT(finish(), AllOf(HasSubstr(R"("content": "né")"), HasSubstr(R"("end": "stop_token")")));
  ASSERT_EQ(rushlight_complete(model, "Hi", &sampling, &reply, nullptr), RUSHLIGHT_OK);
  EXPECT_THAT(finish(), HasSubstr(R"("content": "né")"));

  rushlight_chat* chat = nullptr;
  ASSERT_EQ(rushlight_chat_start(model, nullptr, 0, &chat, nullptr), RUSHLIGHT_OK);
  sampling.json =
      R"({"tools": [{"function": {"name": "ring"}}], "tool_choice": "ring", "enable_thinking": false})";
  ASSERT_EQ(rushlight_chat_send_messages(chat, kMessages, &sampling, &reply, nullptr), RUSHLIGHT_OK);
  EXPECT_THAT(finish(), HasSubstr(R"({"name": "ring", "arguments": {}})"));
  EXPECT_EQ(rushlight_chat_save_with_cache(chat, saved.c_str(), nullptr), RUSHLIGHT_OK);
  EXPECT_EQ(rushlight_chat_restore(chat, saved.c_str(), nullptr), RUSHLIGHT_OK);
  rushlight_buffer turns;
  ASSERT_EQ(rushlight_chat_json(chat, &turns, nullptr), RUSHLIGHT_OK);
  EXPECT_THAT(taken<std::string>(turns), HasSubstr(R"({"system": null, "turns": [[)"));
  rushlight_error error;
  sampling.json = R"({"stops": "a"})";
  EXPECT_NE(rushlight_chat_send(chat, "Hi", &sampling, &reply, &error), RUSHLIGHT_OK);
  EXPECT_THAT(error.message, HasSubstr("no setting 'stops'"));
  rushlight_chat_free(chat);
  rushlight_language_free(model);
}

TEST(CText, GivesTheTokensAndLogitsOfCpp) {
  const auto path = std::filesystem::path(RUSHLIGHT_RELEASED_FILES) / "version_1/hybrid.pte";
  const rushlight::LanguageModel own{rushlight::Program(path)};
  rushlight_language_model* model = nullptr;
  ASSERT_EQ(rushlight_language_load(path.c_str(), nullptr, &model, nullptr), RUSHLIGHT_OK);
  EXPECT_EQ(rushlight_language_context(model), own.context());
  EXPECT_EQ(rushlight_language_has_chat_format(model), 1);
  const std::string text("né\0<|end|>", 11);
  rushlight_buffer result;
  ASSERT_EQ(rushlight_encode(model, text.data(), text.size(), 0, &result, nullptr), RUSHLIGHT_OK);
  const auto tokens = taken<std::vector<int32_t>>(result);
  EXPECT_EQ(tokens, own.encode(text));
  ASSERT_EQ(rushlight_decode(model, tokens.data(), tokens.size(), &result, nullptr), RUSHLIGHT_OK);
  EXPECT_EQ(taken<std::string>(result), text);
  ASSERT_EQ(rushlight_logits(model, tokens.data(), tokens.size(), &result, nullptr), RUSHLIGHT_OK);
  EXPECT_EQ(taken<std::vector<float>>(result), own.logits(tokens));
  ASSERT_EQ(rushlight_prompt_of(model, R"([{"role": "user", "content": "a"}])", nullptr, &result, nullptr),
            RUSHLIGHT_OK);
  EXPECT_EQ(taken<std::vector<int32_t>>(result), own.prompt_of({{"user", "a"}}));
  EXPECT_EQ(rushlight_decode(model, nullptr, 1, &result, nullptr), RUSHLIGHT_INPUT_ERROR);

  const rushlight_sampling sampling{.max_tokens = 1};
  rushlight_reply* reply = nullptr;
  ASSERT_EQ(rushlight_complete_tokens(model, tokens.data(), tokens.size(), &sampling, &reply, nullptr),
            RUSHLIGHT_OK);
  rushlight_language_free(model);
  const char* piece = nullptr;
  EXPECT_EQ(rushlight_reply_end(reply), RUSHLIGHT_END_NOT_YET);
  ASSERT_EQ(rushlight_reply_next(reply, &piece, nullptr, nullptr), RUSHLIGHT_OK);
  EXPECT_EQ(piece, own.complete(tokens, {.max_tokens = 1}).finish());
  EXPECT_EQ(rushlight_reply_end(reply), RUSHLIGHT_END_MAX_TOKENS);
  rushlight_reply_free(reply);
}

}  // namespace
