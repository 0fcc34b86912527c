#pragma once

#include "base/function_ref.h"
#include "tasks/encoders/framer.h"

namespace rushlight::tasks {

/// A model that reads text, and gives a row of numbers for each text or for each token.
class TextEncoder {
 public:
  /// The table and the method must outlive it.
  TextEncoder(const language::Tokenizer& table, const Value& settings, Method& method);

  const Framer& framer() const { return framer_; }
  size_t width() const { return width_; }
  bool is_by_token() const { return method_.signature().outputs[0].shape.size() == 3; }

  using Make = FunctionRef<Encoding(size_t index)>;
  using Use = FunctionRef<void(size_t index, const Encoding&, std::span<const float> numbers)>;
  /// Runs so many texts in some order. Pooling leaves out the first `unpooled` tokens of each.
  void run(size_t count, Make make, Use use, size_t unpooled = 0) const;

 private:
  void run_batch(std::span<const size_t> batch, std::span<const Encoding> encodings, size_t first, Use use,
                 size_t unpooled) const;

  Framer framer_;
  Method& method_;
  size_t width_;
};

}  // namespace rushlight::tasks
