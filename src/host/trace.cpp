#include "host/trace.h"

#include <algorithm>

namespace rushlight::host {

void Trace::event(std::string_view node, int64_t count, std::string_view unit) {
  const auto known =
      std::ranges::find_if(events, [&](const Event& each) { return each.node == node && each.unit == unit; });
  known != events.end() ? void(known->count += count)
                        : events.push_back({std::string(node), count, std::string(unit)});
}

void Trace::value(std::string_view node, const Tensor& result) {
  values.push_back(read_npy(std::string(node), write_npy(result)));
}

}  // namespace rushlight::host
