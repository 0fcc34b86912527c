// All memory is read and written as words, so a device needs no storage of 8, 16 or 64 bits.

#include "backends/vulkan/compile/kernels/kernel.h"

namespace rushlight::vulkan {
namespace {

using ir::range;

/// Rounds to nearest even, which GLSL's `packHalf2x16` need not.
Scalar float16_bits(Scalar x) {
  const Scalar magnitude = bits_of(x) & INT32_MAX;
  const Scalar normal = (magnitude + 0xC8000FFFU + field(magnitude, 13, 1)) >> 13;
  const Scalar tiny = bits_of(from_bits(magnitude) + 0.5) - 0x3F000000;
  const Scalar huge = where(is_nan(x), 0x7E00, 0x7C00);
  return (bits_of(x) >> 16 & 0x8000) |
         where(magnitude >= 0x47800000, huge, where(magnitude < 0x38800000, tiny, normal));
}

Scalar bfloat16_bits(Scalar x) {
  return where(is_nan(x), 0x7FC0, (bits_of(x) + 0x7FFF + field(bits_of(x), 16, 1)) >> 16);
}

}  // namespace

Accessor::Accessor(Kernel& kernel, compiler::View view, uint32_t binding, bool is_written,
                   plan::Region region)
    : dtype(view.dtype),
      shape(std::move(view.shape)),
      strides(std::move(view.strides)),
      kernel_(&kernel),
      offset_(view.offset),
      binding_(binding),
      is_written_(is_written),
      region_(region) {}

Accessor Accessor::viewed(Shape new_shape, Shape new_strides, const Size& own_stride) const {
  Accessor other = *this;
  other.shape = std::move(new_shape);
  other.strides = std::move(new_strides);
  other.own_strides_.push_back(own_stride);
  return other;
}

Accessor Accessor::split(int64_t axis, const Size& outer) const {
  const Size inner = floor_div(shape[axis], outer);
  return viewed(shape.replacing(axis, {outer, inner}),
                strides.replacing(axis, {inner * strides[axis], strides[axis]}));
}

Scalar Accessor::place(const Ints& axes, Scalar index) const {
  const Ints moving = axes.filter([this](int64_t axis) { return shape[axis] != 1; });
  Scalar sum = 0;
  for (int64_t i = moving.size() - 1; i >= 0;) {
    // Axes that run on from each other count as one.
    const Size stride = strides[moving[i]];
    Size size = 1;
    for (; i >= 0 && strides[moving[i]] == stride * size; --i) size = size * shape[moving[i]];
    if (stride != 0) sum = sum + (i >= 0 ? index % size : index) * stride;
    if (i >= 0) index = index / size;
  }
  return sum;
}

bool Accessor::has_vectors(int64_t axis) const {
  axis = ir::wrap_position(axis, shape.size());
  Shape steps = own_strides_ + Shape{offset_};
  for (const int64_t other : range(0, shape.size())) {
    if (other != axis && shape[other] != 1) steps.push_back(strides[other]);
  }
  return strides[axis] == 1 && dtype != DType::kInt64 &&
         std::ranges::all_of(steps, [](const Size& step) { return divides(kLanes, step); });
}

/// Steps that differ only in their offsets then have one pipeline.
Scalar Accessor::start() const {
  return offset_ == 0 ? Scalar(0) : Scalar(Scalar::kInt, Module::current().push_constant(offset_));
}

Id Accessor::pointer(Scalar index, uint32_t lanes) const {
  Module& code = Module::current();
  const Id buffer = code.buffer(binding_, lanes, is_written_);
  return code.pure(spv::OpAccessChain,
                   code.pointer_to(code.vector_of(code.word_type(), lanes), spv::StorageClassStorageBuffer),
                   {buffer, code.word(0), index.id});
}

Scalars Accessor::read(Scalar index, uint32_t lanes) const {
  Module& code = Module::current();
  const Words from{pointer(index, lanes)};
  const Id type = code.vector_of(code.word_type(), lanes);
  const Id whole = is_written_ ? code.impure(spv::OpLoad, type, from) : code.pure(spv::OpLoad, type, from);
  if (lanes == 1) return {Scalar(Scalar::kInt, whole)};
  return range(0, lanes).map([&](uint32_t lane) {
    return Scalar(Scalar::kInt, code.pure(spv::OpCompositeExtract, code.word_type(), {whole, lane}));
  });
}

void Accessor::write(Scalar index, const Scalars& words) const {
  Module& code = Module::current();
  const auto lanes = static_cast<uint32_t>(words.size());
  const Id whole = lanes == 1 ? words[0].id
                              : code.pure(spv::OpCompositeConstruct, code.vector_of(code.word_type(), lanes),
                                          words.map([](const Scalar& x) { return x.id; }));
  when(may_write(), [&] { code.emit(spv::OpStore, {pointer(index, lanes), whole}); });
}

/// An input that is written to is state, which must not take in what follows from a fault.
Scalar Accessor::may_write() const {
  return region_ == plan::Region::Input ? !kernel_->has_failed() : Scalar(true);
}

Scalar Accessor::decode(Scalar word, Scalar first_bit) const {
  if (size_of(dtype) == 4) return dtype == DType::kFloat32 ? from_bits(word) : word;
  if (dtype == DType::kBfloat16) return from_bits(word >> first_bit << 16);
  if (dtype != DType::kFloat16) return field(word, first_bit, 8 * size_of(dtype), info_of(dtype).is_signed);
  Module& code = Module::current();
  const Id real = Scalar::type_of(Scalar::kFloat);
  const Id shifted = first_bit.known ? word.id : (word >> first_bit).id;
  const Id pair = code.glsl(GLSLstd450UnpackHalf2x16, code.vector_of(real, 2), {shifted});
  return {Scalar::kFloat, code.pure(spv::OpCompositeExtract, real, {pair, first_bit.is(16) ? 1U : 0U})};
}

Scalar Accessor::encode(Scalar x) const {
  x = kernel_->convert(x, dtype);
  if (is_half(dtype)) return dtype == DType::kFloat16 ? float16_bits(x) : bfloat16_bits(x);
  return size_of(dtype) >= 4 ? bits_of(x) : x & ((1 << 8 * size_of(dtype)) - 1);
}

Scalar Accessor::load(Scalar place) const {
  place = start() + place;
  if (dtype == DType::kInt64) {
    if (is_constant()) return read(place * 2, 1)[0];
    const Scalars words = read(place, 2);
    kernel_->fail_if(!equal(words[1], where(words[0] < 0, -1, 0)), Fault::kWideInteger);
    return words[0];
  }
  const int per_word = 4 / size_of(dtype);
  return decode(read(place / per_word, 1)[0], place % per_word * (8 * size_of(dtype)));
}

Scalars Accessor::load(Scalar base, int64_t axis, Scalar first, int64_t count) const {
  const Size& size = shape[axis];
  const bool is_whole = divides(count, size);
  if (strides[axis] == 0 || size == 1) return Scalars(count, load(base));
  Scalars values;
  if (count % kLanes != 0 || !has_vectors(axis) || !divides(kLanes, size)) {
    for (int64_t i = 0; i < count; ++i)
      values.push_back(
          load(base + (is_whole || i == 0 ? first + i : least(first + i, size - 1)) * strides[axis]));
    return values;
  }
  const int bytes = size_of(dtype);
  for (int64_t i = 0; i < count; i += kLanes) {
    const Scalar along = is_whole || i == 0 ? first + i : least(first + i, size - kLanes);
    const Scalars words = read((start() + base + along) / kLanes, bytes);
    for (int lane = 0; lane < kLanes; ++lane)
      values.push_back(decode(words[lane * bytes / 4], lane * bytes % 4 * 8));
  }
  return values;
}

Scalar Accessor::load_bytes(Scalar base, int64_t axis, Scalar first) const {
  if (has_vectors(axis) && divides(kLanes, shape[axis])) return read((start() + base + first) / kLanes, 1)[0];
  Scalar word = 0;
  for (int bit = 0; const Scalar& byte : load(base, axis, first, kLanes))
    word = word | (byte & 0xFF) << std::exchange(bit, bit + 8);
  return word;
}

Scalars Accessor::load_words(Scalar first, int64_t count) const {
  if (!divides(kBufferUnit, offset_ * size_of(dtype))) unsupported("its packed weights are not aligned");
  return read((start() * size_of(dtype) / 4 + first) / count, count);
}

void Accessor::store(Scalar place, Scalar x) const {
  const Scalar bits = encode(x);
  place = start() + place;
  if (dtype == DType::kInt64) return write(place, {bits, where(bits < 0, -1, 0)});
  if (size_of(dtype) == 4) return write(place, {bits});
  // Other invocations write the rest of the word.
  Module& code = Module::current();
  const int per_word = 4 / size_of(dtype);
  const Scalar first_bit = place % per_word * (8 * size_of(dtype));
  const Scalar others = (Scalar((1 << 8 * size_of(dtype)) - 1) << first_bit) ^ -1;
  const Id word = pointer(place / per_word, 1);
  const Id scope = code.atomic_scope();
  when(may_write(), [&] {
    code.impure(spv::OpAtomicAnd, code.word_type(), {word, scope, code.word(0), others.id});
    code.impure(spv::OpAtomicOr, code.word_type(), {word, scope, code.word(0), (bits << first_bit).id});
  });
}

void Accessor::store(Scalar base, int64_t axis, Scalar first, const Scalars& values) const {
  const Size& size = shape[axis];
  const int bytes = size_of(dtype);
  const int64_t width =
      values.size() % kLanes == 0 && has_vectors(axis) && divides(kLanes, size) ? kLanes : 1;
  for (int64_t i = 0; i < values.size(); i += width) {
    when(divides(values.size(), size) || i == 0 ? Scalar(true) : first + i < size, [&] {
      if (width == 1) return store(base + (first + i) * strides[axis], values[i]);
      Scalars words(bytes, 0);
      for (int lane = 0; lane < kLanes; ++lane) {
        Scalar& word = words[lane * bytes / 4];
        word = word | encode(values[i + lane]) << lane * bytes % 4 * 8;
      }
      write((start() + base + first + i) / kLanes, words);
    });
  }
}

}  // namespace rushlight::vulkan
