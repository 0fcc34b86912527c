#include "import/pte/values.h"

#include "ir/strides.h"

namespace rushlight::import::pte {
namespace {

// Where ExecuTorch puts the buffers that its methods are to share.
constexpr int64_t kSharedArena = 2;

Argument of_number(Number number) { return {.number = std::move(number)}; }

std::string_view state_name(const schema::Tensor& tensor) {
  return tensor.extras() != nullptr ? text_of(tensor.extras()->name()) : "";
}

}  // namespace

Value constant_from(const Bytes& data, const ir::Type& type) {
  const Bytes exact = part_of(data, 0, type.bytes().constant());
  if (type.dtype != DType::kFloat32 || exact.size() != sizeof(float)) return ir::constant(exact, type);
  return full(type.shape, Value(number_at<float>(exact, 0)), type.dtype);
}

Values::Values(const File& file, const schema::Method& method)
    : file_(file), method_(method), body_(ir::Cursor::current().block) {
  for (int64_t index = 0; index < format::length_of(method.values()); ++index) {
    const schema::Tensor* described = entry(index).content_as_Tensor();
    if (described == nullptr || described->placement() != nullptr) continue;
    const bool is_external = described->extras() != nullptr && described->extras()->place() != 0;
    if (described->data_index() != 0 || is_external)
      constants_[index] = from_data(index, file.data_of(*described, type(index).bytes().constant()));
  }
}

ir::Type Values::type(int64_t index) const {
  const auto dtype = static_cast<DType>(tensor(index).dtype());
  if (size_of(dtype) == 0)
    unsupported("it has a tensor of PyTorch's type number {}, which Rushlight lacks", tensor(index).dtype());
  const ir::Ints sizes = items(tensor(index).sizes());
  if (sizes.size() > kMaxRank || !is_valid_shape(sizes))
    malformed("a tensor cannot have the shape {}", text_of(to_shape(sizes)));
  return {dtype, to_shape(sizes)};
}

ir::Ints Values::order(int64_t index) const {
  const ir::Ints plain = ir::range(0, format::length_of(tensor(index).sizes()));
  const ir::Ints given = items(tensor(index).axis_order());
  if (!given.empty() && !std::ranges::is_permutation(given, plain))
    malformed("a tensor's order of axes is damaged");
  return given.empty() ? plain : given;
}

Values::Address Values::address(int64_t index) const {
  const schema::Tensor* described = entry(index).content_as_Tensor();
  // An empty tensor may lie where another does.
  if (described == nullptr || described->placement() == nullptr || type(index).shape.contains(0))
    return {0, index};
  const schema::Placement& place = *described->placement();
  return {int64_t{place.arena()} + (place.arena() == 0 ? -1 : 0),
          static_cast<int64_t>(uint64_t{place.offset_high()} << 32 | place.offset_low())};
}

Value Values::from_data(int64_t index, const Bytes& data) const {
  const ir::Type whole = type(index);
  return permute(constant_from(data, {whole.dtype, whole.shape.take(order(index))}),
                 ir::inverse(order(index)));
}

Argument Values::read(int64_t index) {
  using enum schema::Content;
  const schema::Value& value = entry(index);
  if (value.content_type() == Tensor) return read_tensor(index);
  if (const auto found = memory.find(address(index)); found != memory.end()) return found->second.content;
  const auto members = [this](const ir::Ints& indices, schema::Content kind) {
    return Argument{.items = indices.map([&](int64_t member) {
      if (member < 0 || entry(member).content_type() == Null) return Argument();
      if (entry(member).content_type() != kind) malformed("a list holds a value of another kind");
      return read(member);
    })};
  };
  switch (value.content_type()) {
    case Null: return {};
    case Integer: return of_number(Number::of_integer(present(value.content_as_Integer()).number()));
    case Truth: return of_number(Number::of_bool(present(value.content_as_Truth()).truth()));
    case Real: return of_number(Number::of_real(present(value.content_as_Real()).number()));
    case Text: return {.text = std::string(text_of(present(value.content_as_Text()).text()))};
    case Integers: return members(items(present(value.content_as_Integers()).values()), Integer);
    case Tensors: return members(items(present(value.content_as_Tensors()).values()), Tensor);
    case OptionalTensors: return members(items(present(value.content_as_OptionalTensors()).values()), Tensor);
    case Reals:
      return {.items = items(present(value.content_as_Reals()).numbers()).map([](double x) {
        return of_number(Number::of_real(x));
      })};
    case Truths:
      return {.items = items(present(value.content_as_Truths()).truths()).map([](int64_t x) {
        return of_number(Number::of_bool(x != 0));
      })};
    default: unsupported("it has a kind of value that is newer than ExecuTorch 1.6");
  }
}

Argument Values::read_tensor(int64_t index) {
  const Address place = address(index);
  const ir::Type wanted = type(index);
  if (!memory.contains(place)) {
    if (constants_.contains(index)) return {.tensor = constants_.at(index)};
    if (wanted.shape.contains(0)) {
      const bool is_none = wanted == ir::Type{DType::kUint8, {0}} && tensor(index).placement() == nullptr;
      return {.tensor = is_none ? Value() : full(wanted.shape, 0, wanted.dtype)};
    }
    if (place.first == 0) malformed("it reads a tensor that has no data");
    add_state(index);
  }
  const Cell& cell = memory.at(place);
  if (!cell.content.tensor) unsupported("it reads a tensor that may not have been computed");
  if (cell.writer == index) return cell.content;
  const Value stored = permute(cell.content.tensor, order(cell.writer));
  if (stored.dtype() != wanted.dtype)
    malformed("it reads memory of {} as {}", name_of(stored.dtype()), name_of(wanted.dtype));
  // A view has taken its place, and the file has only the upper bounds of its sizes.
  const ir::Shape& shape = shapes_.contains(index) ? shapes_.at(index) : wanted.shape;
  return {.tensor = permute(reshape(stored, shape.take(order(index))), ir::inverse(order(index)))};
}

/// Memory that is read before it is written is state. ExecuTorch mostly drops its first value, and we then
/// start from zeros.
void Values::add_state(int64_t index) {
  const Address place = address(index);
  if (!state_.contains(place)) {
    const ir::Cursor cursor(ir::Cursor::current().graph, body_, body_.nodes.begin(), nullptr);
    const ir::Type whole = type(index);
    const int64_t size = whole.bytes().constant();
    if (size > item(method_.arena_bytes(), place.first)) malformed("a tensor is larger than its arena");
    const Bytes data = file_.data_of(tensor(index), size);
    const Value original = ir::constant(data.size() > 0 ? data : Bytes::holding(std::string(size, '\0')),
                                        {whole.dtype, whole.shape.take(order(index))});
    const std::string_view name = state_name(tensor(index));
    const std::string own_name = fmt::format("{}/{}/{}", text_of(method_.name()), place.first, place.second);
    const bool is_shared = place.first == kSharedArena && !name.empty();
    original.node().attributes.set({ir::Source::kName, is_shared ? name : own_name});
    state_[place] = {index, original};
  }
  const State& state = state_.at(place);
  memory[place] = {{.tensor = permute(state.original, ir::inverse(order(state.index)))}, state.index};
}

void Values::write(int64_t index, Argument content) {
  if (content.tensor) shapes_[index] = content.tensor.shape();
  memory[address(index)] = {std::move(content), index};
}

void Values::write_tensor(int64_t index, Value x) {
  const ir::Type wanted = type(index);
  if (x.rank() != wanted.shape.size())
    malformed("a result has the shape {}, where the file has {}", text_of(x.shape()), text_of(wanted.shape));
  const bool has_name = !state_name(tensor(index)).empty();
  if (has_name && address(index).first == kSharedArena && !state_.contains(address(index))) add_state(index);
  x = convert(x, wanted.dtype);
  write(index, {.tensor = is_static(index) ? with_shape(x, wanted.shape) : x});
}

Value& Values::state_of_delegate(int64_t delegate, const Bytes& first) {
  if (&ir::Cursor::current().block != &body_) unsupported("it keeps state inside a branch or a loop");
  if (!delegates_state_.contains(delegate)) {
    const ir::Cursor cursor(ir::Cursor::current().graph, body_, body_.nodes.begin(), nullptr);
    const Value original = ir::constant(first, {DType::kUint8, {first.size()}});
    original.node().attributes.set(
        {ir::Source::kName, fmt::format("{}/delegate/{}", text_of(method_.name()), delegate)});
    delegates_state_[delegate] = {original, original};
  }
  return delegates_state_.at(delegate).second;
}

ir::Values Values::changed_state() {
  ir::Values pairs;
  for (const auto& [delegate, state] : delegates_state_)
    pairs = pairs + ir::Values{state.first, state.second};
  for (const auto& [place, state] : state_) {
    const Value now = permute(read(state.index).tensor, order(state.index));
    if (now != state.original)
      pairs = pairs + ir::Values{state.original, with_shape(now, state.original.shape())};
  }
  return pairs;
}

}  // namespace rushlight::import::pte
