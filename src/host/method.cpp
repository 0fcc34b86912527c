#include "host/method.h"

#include <utility>

#include "base/text.h"
#include "base/throw.h"
#include "kernels/copy.h"

namespace rushlight::host {
namespace {

bool is_well_formed(const Tensor& x) {
  return 0 <= x.rank && x.rank <= kMaxRank && size_of(x.dtype) > 0 && is_valid_shape(x.shape()) &&
         (x.data != nullptr || x.element_count() == 0);
}

using runtime::overlap;

/// Whether each axis steps over all that the axes of shorter strides span, so that no two elements meet.
bool has_distinct_elements(const Tensor& x) {
  if (x.element_count() == 0) return true;
  for (int axis = 0; axis < x.rank; ++axis) {
    int64_t inner = 0;
    for (int other = 0; other < x.rank; ++other) {
      if (other != axis && std::abs(x.strides[other]) <= std::abs(x.strides[axis]))
        inner += (x.sizes[other] - 1) * std::abs(x.strides[other]);
    }
    if (x.sizes[axis] > 1 && std::abs(x.strides[axis]) <= inner) return false;
  }
  return true;
}

/// The bytes of `x` along one more axis, which need no alignment.
Tensor as_bytes(Tensor x) {
  if (x.rank == kMaxRank) fail(ErrorKind::kInput, "a tensor of rank {} must be aligned", kMaxRank);
  for (int64_t& stride : x.strides) stride *= size_of(x.dtype);
  x.sizes[x.rank] = size_of(x.dtype);
  x.strides[x.rank++] = 1;
  x.dtype = DType::kUint8;
  return x;
}

std::string names_of(const std::vector<Port>& ports) {
  return join(ports, ", ", [](const Port& port) {
    return fmt::format("{}: {}{}", port.name, name_of(port.dtype), port.shape_text);
  });
}

}  // namespace

LoadedMethod::LoadedMethod(const Program& program, size_t index, std::span<std::byte> state,
                           runtime::Environment& environment, os::LimitedMemory& memory, ModelMutex& mutex)
    : signature_(program.methods()[index]),
      environment_(environment),
      memory_(memory),
      mutex_(mutex),
      mapping_(os::Mapping::of(program.contents().weights)),
      given_(signature_.inputs.size()),
      inputs_(signature_.inputs.size()),
      destinations_(signature_.outputs.size()),
      outputs_(signature_.outputs.size()),
      staged_inputs_(inputs_.size()),
      staged_outputs_(outputs_.size()),
      own_outputs_(outputs_.size()),
      outgrown_outputs_(outputs_.size()) {
  const format::Container& container = program.contents().container;
  throw_if_failed(executor_.load(container.plan(index), program.contents().weights.span, state, environment),
                  executor_);
}

void LoadedMethod::store_kept_state() {
  const std::lock_guard lock(mutex_);
  rushlight::throw_if_failed(executor_.store_kept_state());
}

std::span<const Tensor> LoadedMethod::run(std::span<const Tensor> inputs) {
  run(inputs, [this](size_t index, const Tensor& wanted) {
    // The last result may be coming back as an input, so a block that is too small is not freed yet.
    runtime::Block& block = own_outputs_[index];
    if (block.bytes() < static_cast<int64_t>(wanted.byte_count())) block.swap(outgrown_outputs_[index]);
    return place_like(wanted, block);
  });
  return destinations_;
}

void LoadedMethod::run(std::span<const Tensor> inputs, std::span<const Tensor> outputs) {
  if (outputs.size() != outputs_.size()) {
    fail(ErrorKind::kInput, "got {} outputs, but the model has {} ({})", outputs.size(), outputs_.size(),
         names_of(signature_.outputs));
  }
  run(inputs, [&outputs](size_t index, const Tensor&) { return outputs[index]; });
}

// Only the check after the run proves that the mapped weights were intact. The one before avoids running on a
// truncated file, which matters if the app has replaced our SIGBUS handler. Back-to-back calls skip it.
void LoadedMethod::run(std::span<const Tensor> inputs, const OutputProvider& provide) {
  constexpr std::chrono::microseconds kCloselyFollows{50};
  const std::lock_guard lock(mutex_);
  if (mapping_ == nullptr) return run_unwatched(inputs, provide);
  const auto now = std::chrono::steady_clock::now();
  if (now - std::exchange(last_start_, now) > kCloselyFollows) mapping_->throw_if_changed();
  try {
    run_unwatched(inputs, provide);
  } catch (const Error&) {
    mapping_->throw_if_changed();
    throw;
  }
  mapping_->throw_if_changed();
}

void LoadedMethod::run_unwatched(std::span<const Tensor> inputs, const OutputProvider& provide) {
  environment_.cancelled = false;
  take_inputs(inputs);
  for (size_t index = 0; index < outputs_.size(); ++index) {
    outputs_[index] = {};
    if (!executor_.wants_memory(index)) continue;
    const Tensor& destination = destinations_[index] = ask_for_output(index, provide);
    outputs_[index] =
        can_write_directly(index) ? destination : place_like(destination, staged_outputs_[index]);
    executor_.set_output(index, outputs_[index].data);
  }

  throw_if_failed(executor_.run(), executor_);

  for (size_t index = 0; index < inputs_.size(); ++index) {
    if (signature_.inputs[index].mutated) copy(inputs_[index], given_[index]);
  }
  for (size_t index = 0; index < outputs_.size(); ++index) {
    if (!executor_.wants_memory(index)) {
      outputs_[index] = executor_.output(index);
      destinations_[index] = ask_for_output(index, provide);
    }
    copy(outputs_[index], destinations_[index]);
  }
}

void LoadedMethod::take_inputs(std::span<const Tensor> inputs) {
  if (inputs.size() != inputs_.size()) {
    fail(ErrorKind::kInput, "got {} inputs, but the model wants {} ({})", inputs.size(), inputs_.size(),
         names_of(signature_.inputs));
  }
  for (size_t index = 0; index < inputs.size(); ++index) {
    const Tensor& given = given_[index] = inputs[index];
    if (!is_well_formed(given))
      fail(ErrorKind::kInput, "input '{}' has no valid type, shape or data", signature_.inputs[index].name);
    if (signature_.inputs[index].mutated && !has_distinct_elements(given)) {
      fail(ErrorKind::kInput, "the model writes to input '{}', whose elements share memory; pass a copy",
           signature_.inputs[index].name);
    }
    inputs_[index] = given.is_contiguous() && runtime::is_aligned(given)
                         ? given
                         : place_like(given, staged_inputs_[index]);
    copy(given, inputs_[index]);
  }
  throw_if_failed(executor_.set_inputs(inputs_), executor_);
  for (size_t written = 0; written < inputs.size(); ++written) {
    if (!signature_.inputs[written].mutated) continue;
    for (size_t other = 0; other < inputs.size(); ++other) {
      if (other == written || inputs[other].element_count() == 0 ||
          !(overlap(inputs_[written], inputs_[other]) || inputs[written].data == inputs[other].data))
        continue;
      fail(ErrorKind::kInput,
           "the model writes to input '{}', which shares memory with input '{}'; pass a copy",
           signature_.inputs[written].name, signature_.inputs[other].name);
    }
  }
}

Tensor LoadedMethod::ask_for_output(size_t index, const OutputProvider& provide) const {
  const Tensor wanted =
      Tensor::contiguous(nullptr, executor_.output(index).dtype, executor_.output(index).shape());
  memory_.admit(static_cast<int64_t>(wanted.byte_count()), "an output");
  const Tensor given = provide(index, wanted);
  const std::string& name = signature_.outputs[index].name;
  if (!is_well_formed(given))
    fail(ErrorKind::kInput, "the tensor for '{}' has no valid type, shape or data", name);
  if (!kernels::same_type(given, wanted)) {
    fail(ErrorKind::kInput, "the tensor for '{}' is {}[{}], but the result is {}[{}]", name,
         name_of(given.dtype), join(given.shape()), name_of(wanted.dtype), join(wanted.shape()));
  }
  if (!has_distinct_elements(given))
    fail(ErrorKind::kInput, "elements of the tensor for '{}' share memory; pass a contiguous one", name);
  return given;
}

bool LoadedMethod::can_write_directly(size_t output) const {
  const Tensor& destination = destinations_[output];
  const auto is_in_the_way = [&](const Tensor& other) { return overlap(destination, other); };
  return destination.is_contiguous() && runtime::is_aligned(destination) &&
         std::ranges::none_of(inputs_, is_in_the_way) &&
         std::ranges::none_of(std::span(outputs_).first(output), is_in_the_way);
}

Tensor LoadedMethod::place_like(const Tensor& x, runtime::Block& block) const {
  rushlight::throw_if_failed(block.reserve(memory_, static_cast<int64_t>(x.byte_count())));
  return Tensor::contiguous(block.data(), x.dtype, x.shape());
}

void LoadedMethod::copy(const Tensor& from, const Tensor& to) const {
  if (from.data == to.data || from.element_count() == 0) return;
  const kernels::Call call({}, environment_.threads, nullptr);
  if (runtime::is_aligned(from) && runtime::is_aligned(to)) return kernels::copy(call, from, to);
  kernels::copy(call, as_bytes(from), as_bytes(to));
}

}  // namespace rushlight::host
