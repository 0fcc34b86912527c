#include "rushlight/c_text.h"

#include <gtest/gtest.h>

#include <filesystem>

namespace {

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

}  // namespace
