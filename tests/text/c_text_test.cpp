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
  sampling.reserved[5] = 1;
  EXPECT_EQ(rushlight_generate(model, "Hello", &sampling, &reply, nullptr), RUSHLIGHT_UNSUPPORTED);
  rushlight_language_free(model);
}

}  // namespace
