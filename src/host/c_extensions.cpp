#include "rushlight/c_extensions.h"

#include <algorithm>

#include "host/c_interface.h"
#include "runtime/c_model.h"

namespace rushlight::host {
namespace {

Status status_of(FunctionRef<rushlight_status(rushlight_error*)> callback) {
  rushlight_error error{"it gave no cause"};
  const rushlight_status status = callback(&error);
  if (status == RUSHLIGHT_OK) return {};
  error.message[sizeof error.message - 1] = 0;
  const bool is_known = RUSHLIGHT_OK < status && status <= RUSHLIGHT_INPUT_ERROR;
  return failure(is_known ? static_cast<ErrorKind>(status - 1) : ErrorKind::kFailure, "{}",
                 std::string_view(error.message[0] != 0 ? error.message : "it gave no cause"));
}

/// `tensors` is kept between calls, so that warm runs allocate nothing.
void run_kernel(const rushlight_kernel& kernel, const KernelCall& call,
                std::vector<rushlight_tensor>& tensors) {
  tensors.clear();
  for (size_t i = 0; i < call.input_count(); ++i) tensors.push_back(runtime::to_c(call.input(i)));
  for (size_t i = 0; i < call.output_count(); ++i) tensors.push_back(runtime::to_c(call.output(i)));
  const rushlight_kernel_call shown{tensors.data(), call.input_count(), tensors.data() + call.input_count(),
                                    call.output_count(), &call};
  throw_if_failed(
      status_of([&](rushlight_error* error) { return kernel.run(kernel.context, &shown, error); }));
}

class UsersDelegate final : public Delegate {
 public:
  explicit UsersDelegate(const rushlight_delegate& callbacks)
      : name_(given(callbacks.name, "name of a delegate")), callbacks_(callbacks) {
    given(callbacks.run, "function that runs a delegate");
  }

  std::string_view name() const override { return name_; }

  Status init(DelegateCall& call) const override {
    std::unique_ptr<Partition> partition;
    RL_TRY(without_throwing([&] {
      partition = std::make_unique<Partition>(
          Partition{std::string(call.options),
                    std::vector<rushlight_tensor>(call.inputs.size() + call.outputs.size())});
    }));
    rushlight_partition& shown = partition->show(call);
    if (callbacks_.init != nullptr)
      RL_TRY(status_of(
          [&](rushlight_error* error) { return callbacks_.init(callbacks_.context, &shown, error); }));
    call.scratch_bytes = shown.scratch_bytes;
    call.handle = partition.release();
    return {};
  }

  Status run(const DelegateCall& call) const override {
    const rushlight_partition& shown = static_cast<Partition*>(call.handle)->show(call);
    return status_of(
        [&](rushlight_error* error) { return callbacks_.run(callbacks_.context, &shown, error); });
  }

  void destroy(const DelegateCall& call) const override {
    const std::unique_ptr<Partition> partition(static_cast<Partition*>(call.handle));
    if (callbacks_.destroy != nullptr) callbacks_.destroy(callbacks_.context, &partition->shown);
  }

 private:
  struct Partition {
    rushlight_partition& show(const DelegateCall& call) {
      const auto to_c = [](const Tensor* x) { return runtime::to_c(*x); };
      rushlight_tensor* outputs = std::ranges::transform(call.inputs, tensors.data(), to_c).out;
      std::ranges::transform(call.outputs, outputs, to_c);
      return shown = {call.payload.data(), call.payload.size(), options.c_str(),
                      tensors.data(),      call.inputs.size(),  outputs,
                      call.outputs.size(), shown.handle,        shown.scratch_bytes,
                      call.scratch};
    }

    std::string options;
    std::vector<rushlight_tensor> tensors;
    rushlight_partition shown{};
  };

  std::string name_;
  rushlight_delegate callbacks_;
};

const KernelCall& own(const rushlight_kernel_call* call) {
  return *static_cast<const KernelCall*>(call->internal);
}

const auto* with_count(auto items, size_t* count) {
  *count = items.size();
  return items.data();
}

}  // namespace

void add_extensions(const rushlight_extensions& extensions, LoadOptions& options) {
  for (const rushlight_kernel& kernel :
       given(extensions.kernels, extensions.kernel_count, "list of kernels")) {
    given(kernel.run, "function that runs a kernel");
    options.model.kernels[given(kernel.name, "name of a kernel")] =
        [kernel, tensors = std::vector<rushlight_tensor>()](const KernelCall& call) mutable {
          run_kernel(kernel, call, tensors);
        };
  }
  for (const rushlight_delegate& delegate :
       given(extensions.delegates, extensions.delegate_count, "list of delegates"))
    options.model.delegates.push_back(
        options.delegates.emplace_back(std::make_shared<UsersDelegate>(delegate)).get());
}

}  // namespace rushlight::host

using rushlight::host::own;
using rushlight::host::with_count;

const int64_t* rushlight_call_integers(const rushlight_kernel_call* call, const char* name, size_t* count) {
  return with_count(own(call).integers(name), count);
}

const double* rushlight_call_reals(const rushlight_kernel_call* call, const char* name, size_t* count) {
  return with_count(own(call).reals(name), count);
}

const char* rushlight_call_text(const rushlight_kernel_call* call, const char* name, size_t* count) {
  return with_count(own(call).text(name), count);
}

void rushlight_call_parallel_for(const rushlight_kernel_call* call, int64_t count,
                                 void (*body)(void* context, int64_t begin, int64_t end), void* context) {
  own(call).parallel_for(count, [=](int64_t begin, int64_t end) { body(context, begin, end); });
}
