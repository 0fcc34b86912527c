// Lets an ExecuTorch app run our files, in which each method is one call of this back end.

#include <executorch/runtime/backend/interface.h>
#include <executorch/runtime/core/exec_aten/util/tensor_util.h>

#include <cstring>
#include <map>
#include <set>

#include "base/throw.h"
#include "format/container.h"
#include "format/plan.h"
#include "host/checksum.h"
#include "host/data_file.h"
#include "host/model.h"
#include "host/program.h"
#include "os/heap.h"

namespace rushlight {
namespace {

namespace et = executorch::runtime;

[[noreturn]] void refuse(std::string_view message) { throw Error(ErrorKind::kInput, std::string(message)); }

/// What the methods of one loaded program share.
struct Shared {
  explicit Shared(et::FreeableBuffer given)
      : buffer(std::move(given)), pool(host::ThreadPool::default_count()) {
    weights = os::aligned({{static_cast<const std::byte*>(buffer.data()), buffer.size()}});
    if (weights.data() != buffer.data()) buffer.Free();
    host::lend(environment, pool, ModelOptions());
  }

  et::FreeableBuffer buffer;
  Bytes weights;
  host::ThreadPool pool;
  runtime::Environment environment;
  runtime::Block state;
  /// The parts of the state that have had their first values, by offset.
  std::set<int64_t> started;
  std::set<std::string> methods;
  std::mutex turn;
};

/// ExecuTorch does not say which program a method is of, but the name of the weights lies inside it. A second
/// instance of one method gets state of its own.
std::shared_ptr<Shared> join_program(const et::NamedDataMap* data, const std::string& method,
                                     uint64_t weights_id) {
  static std::mutex turn;
  static std::multimap<const char*, std::weak_ptr<Shared>> programs;
  const char* key = nullptr;
  for (uint32_t index = 0; data != nullptr && key == nullptr && index < data->get_num_keys().get(); ++index) {
    if (const char* name = data->get_key(index).get(); name == format::kWeightsName) key = name;
  }
  if (key == nullptr) malformed("its weights are missing");

  const std::lock_guard lock(turn);
  std::erase_if(programs, [](const auto& entry) { return entry.second.expired(); });
  for (auto [entry, end] = programs.equal_range(key); entry != end; ++entry) {
    std::shared_ptr<Shared> shared = entry->second.lock();
    if (!shared) continue;
    const std::lock_guard its(shared->turn);
    if (shared->methods.insert(method).second) return shared;
  }
  et::Result<et::FreeableBuffer> weights =
      data->get_data(weights_id != 0 ? host::weights_name(weights_id).c_str() : key);
  if (!weights.ok())
    malformed("its weights cannot be read{}", weights_id != 0 ? " from the .ptd files given" : "");
  auto shared = std::make_shared<Shared>(std::move(weights.get()));
  shared->methods.insert(method);
  programs.emplace(key, shared);
  return shared;
}

class Instance {
 public:
  Instance(et::BackendInitContext& context, const et::FreeableBuffer& payload)
      : name_(context.get_method_name() != nullptr ? context.get_method_name() : ""),
        plan_bytes_(os::aligned({{static_cast<const std::byte*>(payload.data()), payload.size()}})) {
    throw_if_failed(format::open_plan(plan_bytes_.span, plan_));
    throw_if_failed(format::verify_plan(name_, *plan_, plan_bytes_.span));
    shared_ = join_program(context.get_named_data_map(), name_, plan_->weights_id());
    throw_if_failed(format::verify_weights(*plan_, shared_->weights.span, host::checksum_of));
    const std::lock_guard lock(shared_->turn);
    runtime::Block& state = shared_->state;
    if (state.bytes() == 0) {
      throw_if_failed(state.reserve(os::heap(), plan_->state_bytes()));
      std::fill_n(state.data(), state.bytes(), std::byte{0});
    }
    host::throw_if_failed(executor_.load(*plan_, shared_->weights.span,
                                         std::span(state.data(), state.bytes()), shared_->environment),
                          executor_);
    for (const plan::InitialState* part : *plan_->initial_state()) {
      if (shared_->started.insert(part->state_offset()).second)
        std::memcpy(state.data() + part->state_offset(), shared_->weights.data() + part->weights_offset(),
                    part->bytes());
    }
    inputs_.resize(plan_->inputs()->size());
    outputs_ = std::vector<runtime::Block>(plan_->outputs()->size());
  }

  Instance(const Instance&) = delete;
  Instance& operator=(const Instance&) = delete;

  ~Instance() {
    const std::lock_guard lock(shared_->turn);
    shared_->methods.erase(name_);
  }

  void run(et::Span<et::EValue*> arguments) {
    const std::lock_guard lock(shared_->turn);
    if (arguments.size() != inputs_.size() + outputs_.size() ||
        !std::all_of(arguments.begin(), arguments.end(), [](et::EValue* x) { return x->isTensor(); }))
      refuse("its arguments are not the method's tensors");
    for (size_t index = 0; index < inputs_.size(); ++index) {
      const executorch::aten::Tensor& given = arguments[index]->toTensor();
      if (given.dim() > kMaxRank || !et::tensor_is_default_dim_order(given))
        refuse("an input must be contiguous");
      std::array<int64_t, kMaxRank> shape{};
      std::copy(given.sizes().begin(), given.sizes().end(), shape.begin());
      inputs_[index] = Tensor::contiguous(given.mutable_data_ptr(), static_cast<DType>(given.scalar_type()),
                                          std::span(shape).first(given.dim()));
    }
    host::throw_if_failed(executor_.set_inputs(inputs_), executor_);
    // An app may feed a result straight back. This comes before any block grows, which would free it.
    for (const runtime::Block& block : outputs_) refuse_inputs_in(block.data(), block.bytes());
    for (size_t index = 0; index < outputs_.size(); ++index) {
      if (executor_.wants_memory(index))
        executor_.set_output(index, place_output(index, arguments[inputs_.size() + index]->toTensor()));
    }
    host::throw_if_failed(executor_.run(), executor_);
    for (size_t index = 0; index < outputs_.size(); ++index) {
      const Tensor& result = executor_.output(index);
      if (!executor_.wants_memory(index))
        std::copy_n(result.as<std::byte>(), result.byte_count(),
                    place_output(index, arguments[inputs_.size() + index]->toTensor()));
    }
  }

 private:
  void refuse_inputs_in(void* memory, int64_t bytes) const {
    const Tensor output = Tensor::contiguous(memory, DType::kUint8, std::array{bytes});
    for (const Tensor& input : inputs_) {
      if (bytes > 0 && input.element_count() > 0 && runtime::overlap(input, output))
        refuse("an input lies in an output's memory, which this run overwrites; pass a copy");
    }
  }

  /// The memory is ours, unless the app has set its own.
  std::byte* place_output(size_t index, executorch::aten::Tensor& tensor) {
    const Tensor& wanted = executor_.output(index);
    std::array<executorch::aten::SizesType, kMaxRank> sizes{};
    std::ranges::transform(wanted.shape(), sizes.begin(),
                           [](int64_t size) { return static_cast<int32_t>(size); });
    if (static_cast<DType>(tensor.scalar_type()) != wanted.dtype ||
        et::resize_tensor(tensor, {sizes.data(), static_cast<size_t>(wanted.rank)}) != et::Error::Ok ||
        tensor.nbytes() != wanted.byte_count())
      refuse("an output cannot take its type and shape");
    runtime::Block& ours = outputs_[index];
    if (tensor.const_data_ptr() == nullptr || tensor.const_data_ptr() == ours.data()) {
      throw_if_failed(ours.reserve(os::heap(), static_cast<int64_t>(wanted.byte_count())));
      tensor.unsafeGetTensorImpl()->set_data(ours.data());
    } else {
      refuse_inputs_in(tensor.mutable_data_ptr(), static_cast<int64_t>(tensor.nbytes()));
    }
    return tensor.mutable_data_ptr<std::byte>();
  }

  std::string name_;
  Bytes plan_bytes_;
  const plan::Plan* plan_ = nullptr;
  std::shared_ptr<Shared> shared_;
  runtime::Executor executor_;
  std::vector<Tensor> inputs_;
  std::vector<runtime::Block> outputs_;
};

/// ExecuTorch has only codes, so the message goes to its log.
template <class Body>
et::Error guarded(et::Error otherwise, Body body) try {
  body();
  return et::Error::Ok;
} catch (const std::exception& error) {
  ET_LOG(Error, "Rushlight: %s", error.what());
  return otherwise;
}

class Backend final : public et::BackendInterface {
 public:
  bool is_available() const override { return true; }

  et::Result<et::DelegateHandle*> init(et::BackendInitContext& context, et::FreeableBuffer* payload,
                                       et::ArrayRef<et::CompileSpec> /*options*/) const override {
    Instance* instance = nullptr;
    const et::Error error =
        guarded(et::Error::DelegateInvalidCompatibility, [&] { instance = new Instance(context, *payload); });
    if (error != et::Error::Ok) return error;
    return instance;
  }

  et::Error execute(et::BackendExecutionContext& /*context*/, et::DelegateHandle* handle,
                    et::Span<et::EValue*> arguments) const override {
    return guarded(et::Error::InvalidArgument, [&] { static_cast<Instance*>(handle)->run(arguments); });
  }

  void destroy(et::DelegateHandle* handle) const override { delete static_cast<Instance*>(handle); }
};

Backend backend;
// This file is linked as an object and not from an archive, so the linker cannot leave it out.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): ExecuTorch throws nothing.
[[maybe_unused]] const et::Error kRegistered = et::register_backend({format::kBackendName.data(), &backend});

}  // namespace
}  // namespace rushlight
