#include <cmath>
#include <numeric>

#include "base/base64.h"
#include "base/json.h"
#include "serve/openai/openai.h"

namespace rushlight::serve {
namespace {

using text::Value;

std::vector<std::string> texts_of(const Value& input) {
  // OpenAI's limit.
  constexpr size_t kMostTexts = 2048;
  if (!input.is(Value::Kind::kList)) return {input.text("input")};
  if (input.list().empty() || input.list().size() > kMostTexts)
    fail(ErrorKind::kInput, "input has {} texts, and must have from 1 to {}", input.list().size(),
         kMostTexts);
  std::vector<std::string> texts;
  for (const Value& each : input.list()) {
    if (each.is_number() || each.is(Value::Kind::kList))
      unsupported("input must be text, since a client's tokens are those of another model");
    texts.push_back(each.text("each of input"));
  }
  return texts;
}

/// Clients of OpenAI's count on a length of 1.
std::vector<float> normalized(std::span<const float> row) {
  const double length = std::sqrt(std::inner_product(row.begin(), row.end(), row.begin(), 0.0));
  std::vector<float> result(row.begin(), row.end());
  for (float& number : result) number = length > 0 ? static_cast<float>(number / length) : number;
  return result;
}

}  // namespace

std::string embeddings_for(const Offer& offer, const Value& request) {
  const std::string format =
      request["encoding_format"].is_given() ? request["encoding_format"].text("encoding_format") : "float";
  if (format != "float" && format != "base64") unsupported("encoding_format must be float or base64");
  const std::vector<std::string> texts = texts_of(request["input"]);
  const Embeddings all = offer.task.embed(
      texts, request["prompt_name"].is_given() ? request["prompt_name"].text("prompt_name") : "");
  const auto width = static_cast<int64_t>(all.width);
  const int64_t kept = request["dimensions"].is_given() ? request["dimensions"].integer("dimensions") : width;
  if (kept < 1 || kept > width)
    fail(ErrorKind::kInput, "dimensions is {}, but must be from 1 to {}", kept, width);
  const Json data = Json::list(texts, [&](const std::string& text) {
    const size_t index = &text - texts.data();
    const std::vector<float> row = normalized(all.row(index).first(kept));
    const Json numbers = format == "float"
                             ? Json::list(row)
                             : to_base64({reinterpret_cast<const char*>(row.data()), kept * sizeof(float)});
    return Json::object({{"object", "embedding"}, {"index", index}, {"embedding", numbers}});
  });
  const Json usage = Json::object({{"prompt_tokens", all.tokens}, {"total_tokens", all.tokens}});
  return Json::object({{"object", "list"}, {"data", data}, {"model", offer.name}, {"usage", usage}}).text();
}

}  // namespace rushlight::serve
