#include "compiler/write/file.h"

#include <cstring>
#include <utility>

#include "compiler/evaluate.h"
#include "ir/shaping.h"

namespace rushlight::compiler {
namespace {

int64_t room_for(const Weight& weight) {
  return round_up(weight.value.type().bytes().constant(), kAlignment);
}

bool starts_as_zeros(const ir::Node& state) {
  return state.data.text().find_first_not_of('\0') == std::string_view::npos;
}

}  // namespace

WeightStore::WeightStore(List<Schedule>& methods) : methods_(methods) {
  std::map<std::string, int64_t> offsets;
  int64_t state_bytes = 0;
  for (Schedule& method : methods) {
    for (Buffer& buffer : method.buffers) {
      if (buffer.region != plan::Region::State) continue;
      const ir::Node& state = *method.state[buffer.index];
      const auto [entry, is_new] = offsets.try_emplace(state.get(ir::Source::kName), state_bytes);
      if (is_new) state_bytes += round_up(buffer.bytes.constant(), kAlignment);
      buffer.offset = entry->second;
      // Until `fill`, the weights' offset says which state this is.
      if (is_new && !starts_as_zeros(state))
        method.initial_state.emplace_back(buffer.offset, buffer.index, buffer.bytes.constant());
    }
  }
  for (Schedule& method : methods) method.state_bytes = state_bytes;
}

int64_t WeightStore::most_bytes() const {
  int64_t bytes = 0;
  for (const Schedule& method : methods_) {
    for (const Weight& weight : method.weights) bytes += room_for(weight);
    for (const plan::InitialState& part : method.initial_state) bytes += round_up(part.bytes(), kAlignment);
  }
  return bytes;
}

int64_t WeightStore::fill(const std::list<ir::Graph>& graphs, std::byte* segment) {
  segment_ = segment;
  for (int64_t index = 0; const ir::Graph& graph : graphs) fill_method(graph, methods_[index++]);
  return used_;
}

void WeightStore::fill_method(const ir::Graph& graph, Schedule& method) {
  std::byte* next = segment_ + used_;
  const List<std::byte*> places =
      method.weights.map([&](const Weight& weight) { return std::exchange(next, next + room_for(weight)); });
  compute(graph, method.weights, places);
  for (Buffer& buffer : method.buffers) {
    if (buffer.region == plan::Region::Constant)
      buffer.offset = keep({reinterpret_cast<const char*>(places[buffer.index]),
                            static_cast<size_t>(buffer.bytes.constant())});
  }
  for (plan::InitialState& part : method.initial_state)
    part = {part.state_offset(), keep(method.state[part.weights_offset()]->data.text()), part.bytes()};
}

/// Returns the offset of equal bytes that are kept already, or else moves these to the end of what is.
int64_t WeightStore::keep(std::string_view content) {
  char* end = reinterpret_cast<char*>(segment_ + used_);
  if (content.data() != end) std::memmove(end, content.data(), content.size());
  const auto [entry, is_new] = offsets_.try_emplace({end, content.size()}, used_);
  if (is_new) {
    used_ += round_up(std::ssize(content), kAlignment);
    std::fill(end + content.size(), reinterpret_cast<char*>(segment_ + used_), 0);
  }
  return entry->second;
}

}  // namespace rushlight::compiler
