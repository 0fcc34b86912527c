#include "backends/executorch/compile/tensors.h"

#include <numeric>

#include "ir/shaping.h"

namespace rushlight::executorch {
namespace {

using ir::List;
using ir::Size;
using plan::Region;

constexpr int64_t kTensorAlignment = 16;
constexpr uint32_t kWorkingArena = 1;
// The one that ExecuTorch's methods can share.
constexpr uint32_t kStateArena = 2;

bool is_fixed(const ir::Shape& shape) { return std::ranges::all_of(shape, &Size::is_constant); }

std::string key_of(const View& view) { return fmt::format("tensor {} {}", view.buffer, text_of(view.shape)); }

int32_t bound_of(const Size& size) {
  if (size.high() > INT32_MAX)
    unsupported(
        "ExecuTorch needs a bound for each size, and {} has none; give its Dim a max, or bound it with "
        "torch._check",
        size.text());
  return static_cast<int32_t>(std::max<int64_t>(size.high(), 0));
}

int64_t most_bytes(const ir::Type& type) {
  const ir::Shape bounds = type.shape.map([](const Size& size) { return Size(bound_of(size)); });
  return ir::Type{type.dtype, bounds}.bytes().constant();
}

}  // namespace

Tensors::Tensors(const compiler::Schedule& schedule, Segments& segments, Code& code)
    : schedule_(schedule), segments_(segments), code_(code), arena_bytes_(schedule.arena_bytes + kAlignment) {
  code.probe = add({DType::kUint8, {1}}, {.data_index = 1});
  code.sink = add({DType::kUint8, {}}, {kWorkingArena, schedule.arena_bytes});
}

ir::Ints Tensors::arena_bytes() const {
  return schedule_.state_bytes > 0 ? ir::Ints{0, arena_bytes_, schedule_.state_bytes}
                                   : ir::Ints{0, arena_bytes_};
}

Tensors::Place Tensors::place_of(int64_t index) {
  if (places_.contains(index)) return places_.at(index);
  const compiler::Buffer& buffer = schedule_.buffers[index];
  Place place{kWorkingArena, buffer.offset};
  if (buffer.region == Region::Constant) {
    const std::pair extent(buffer.offset, buffer.bytes.constant());
    const auto [entry, is_new] = segments_.constant_indices.emplace(extent, segments_.weight_offsets.size());
    if (is_new) {
      segments_.constants.resize(round_up(std::ssize(segments_.constants), kTensorAlignment));
      segments_.weight_offsets.push_back(segments_.constants.size());
      segments_.constants += segments_.weights.slice(extent.first, extent.second).text();
    }
    place = {.data_index = entry->second};
  } else if (buffer.region == Region::State) {
    const ir::Node& state = *schedule_.state[buffer.index];
    const auto [entry, is_new] =
        segments_.initial_indices.emplace(state.get(ir::Source::kName), segments_.initial_offsets.size());
    if (is_new) {
      segments_.initial_offsets.push_back(segments_.initial_state.size());
      segments_.initial_state += state.data.text();
    }
    place = {kStateArena, buffer.offset, entry->second, entry->first};
  } else if (buffer.region != Region::Arena) {
    place.offset = round_up(arena_bytes_, kAlignment);
  }
  return places_[index] = place;
}

int32_t Tensors::add(const ir::Type& type, const Place& place) {
  flatbuffers::FlatBufferBuilder& builder = code_.builder;
  // The bounds of the axes may together allow more than the buffer ever holds.
  if (place.arena == kWorkingArena) arena_bytes_ = std::max(arena_bytes_, place.offset + most_bytes(type));
  const List<int32_t> sizes = type.shape.map(bound_of);
  std::vector<uint8_t> order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  const auto placement = place.arena != 0
                             ? pte::CreatePlacement(builder, place.arena, static_cast<uint32_t>(place.offset),
                                                    static_cast<uint32_t>(place.offset >> 32))
                             : 0;
  const auto extras = !place.name.empty() ? pte::CreateTensorExtrasDirect(builder, 0, place.name.c_str()) : 0;
  return code_.add(
      pte::Content::Tensor,
      pte::CreateTensorDirect(builder, static_cast<int8_t>(type.dtype), 0, &sizes, &order, false,
                              place.data_index, placement, 0,
                              is_fixed(type.shape) ? pte::Dynamism::Static : pte::Dynamism::Bounded, extras));
}

int32_t Tensors::tensor(const View& view) {
  const auto [entry, is_new] = tensors_.try_emplace(key_of(view));
  if (is_new) entry->second = add({view.dtype, view.shape}, place_of(view.buffer));
  return entry->second;
}

int32_t Tensors::to_write(const View& view) {
  written_as_.try_emplace(view.buffer, view);
  return tensor(view);
}

int32_t Tensors::to_read(const View& view) {
  if (numbers_.contains(view.buffer)) return numbers_.at(view.buffer);
  if (is_fixed(view.shape)) return tensor(view);
  View whole = view;
  if (written_as_.contains(view.buffer)) {
    whole = written_as_.at(view.buffer);
  } else {
    whole.shape = {floor_div(schedule_.buffers[view.buffer].bytes, size_of(view.dtype))};
  }
  if (whole.shape == view.shape) return tensor(view);
  const std::string key = key_of(view);
  if (!code_.known.contains(key)) {
    const int32_t sizes = code_.numbers(view.shape);
    code_.known[key] = add({view.dtype, view.shape}, {});
    code_.call("executorch_prim::et_view.default", {tensor(whole), sizes, code_.known.at(key)});
  }
  return code_.known.at(key);
}

}  // namespace rushlight::executorch
