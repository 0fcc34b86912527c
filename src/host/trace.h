#pragma once

#include <vector>

#include "host/npy.h"
#include "rushlight/delegate.h"

namespace rushlight::host {

/// Keeps what delegates tell.
class Trace final : public DelegateTracer {
 public:
  struct Event {
    std::string node;
    int64_t count;
    std::string unit;
  };

  void event(std::string_view node, int64_t count, std::string_view unit) override;
  void value(std::string_view node, const Tensor& result) override;

  /// One for each node and unit.
  std::vector<Event> events;
  std::vector<Array> values;
};

}  // namespace rushlight::host
