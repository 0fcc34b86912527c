#pragma once

#include "debug/report.h"

namespace rushlight::debug {

/// Keeps a copy of each value.
class ValueKeeper final : public Tracer {
 public:
  void event(std::string_view /*node*/, int64_t /*count*/, std::string_view /*unit*/) override {}

  void value(std::string_view node, const Tensor& result) override {
    if (is_listening) values_.push_back(io::copy_array(std::string(node), result));
  }

  /// Each name once: what a loop gives again gets "#1" added, and so on. It starts anew.
  io::Arrays take() {
    std::map<std::string, int> counts;
    for (io::Array& value : values_) {
      if (const int earlier = counts[value.name]++; earlier > 0) value.name += fmt::format("#{}", earlier);
    }
    return std::exchange(values_, {});
  }

  bool is_listening = true;

 private:
  io::Arrays values_;
};

}  // namespace rushlight::debug
