// Texts with equally many tokens run together. So nothing is padded, the graph needs no mask, and the
// mechanism serves any encoder, however it numbers its positions.

#include "tasks/encoders/text_encoder.h"

#include <algorithm>

namespace rushlight::tasks {
namespace {

/// So many tokens keep the products near their peak, and the tensors between those in the cache.
constexpr size_t kBatchTokens = 512;
/// So many texts are sorted at a time.
constexpr size_t kMostSorted = 4096;

}  // namespace

TextEncoder::TextEncoder(const language::Tokenizer& table, const Value& settings, Method& method)
    : framer_(table, settings), method_(method) {
  constexpr int64_t kMostWidth = 1 << 20;
  const std::vector<Port>& outputs = method.signature().outputs;
  if (outputs.size() != 1 || outputs[0].shape.size() < 2)
    fail(ErrorKind::kInput, "a text encoder has one output, with a row for each text or token");
  width_ = bounded(outputs[0].shape.back(), "the width of the output", 1, kMostWidth);
}

void TextEncoder::run(size_t count, Make make, Use use, size_t unpooled) const {
  for (size_t first = 0; first < count; first += kMostSorted) {
    std::vector<Encoding> encodings;
    std::map<size_t, std::vector<size_t>> by_length;
    for (size_t i = 0; i < std::min(kMostSorted, count - first); ++i) {
      throw_if_interrupted();
      const size_t length = encodings.emplace_back(make(first + i)).tokens.size();
      if (length == 0) fail(ErrorKind::kInput, "text {} has no tokens, and this model needs one", first + i);
      by_length[length].push_back(i);
    }
    for (const auto& [length, group] : by_length) {
      const size_t batches =
          std::min(group.size(), (group.size() * length + kBatchTokens - 1) / kBatchTokens);
      for (size_t i = 0; i < batches; ++i)
        run_batch(
            {group.data() + group.size() * i / batches, group.data() + group.size() * (i + 1) / batches},
            encodings, first, use, unpooled);
    }
  }
}

void TextEncoder::run_batch(std::span<const size_t> batch, std::span<const Encoding> encodings, size_t first,
                            Use use, size_t unpooled) const {
  const size_t length = encodings[batch[0]].tokens.size();
  std::vector<int64_t> tokens;
  std::vector<int64_t> types;
  std::vector<int64_t> pooled;
  for (const size_t index : batch) {
    tokens.insert(tokens.end(), encodings[index].tokens.begin(), encodings[index].tokens.end());
    types.insert(types.end(), encodings[index].types.begin(), encodings[index].types.end());
    for (size_t i = 0; i < length; ++i) pooled.push_back(i >= unpooled ? 1 : 0);
  }
  std::vector<int64_t> shape{std::ssize(batch), static_cast<int64_t>(length)};
  const auto input = [&](std::vector<int64_t>& numbers) {
    return Tensor::contiguous(numbers.data(), DType::kInt64, shape);
  };
  const std::array inputs{input(tokens), input(types), input(pooled)};
  shape.resize(is_by_token() ? 2 : 1);
  shape.push_back(static_cast<int64_t>(width_));
  const size_t each = width_ * (is_by_token() ? length : 1);
  std::vector<float> numbers(batch.size() * each);
  method_.run(inputs, std::array{Tensor::contiguous(numbers.data(), DType::kFloat32, shape)});
  for (size_t row = 0; row < batch.size(); ++row)
    use(first + batch[row], encodings[batch[row]], std::span(numbers).subspan(row * each, each));
}

}  // namespace rushlight::tasks
