#include "backends/vulkan/run/delegate.h"

#include <cstring>

#include "backends/vulkan/run/executor.h"
#include "backends/vulkan/run/partition.h"
#include "base/throw.h"
#include "format/shaders_generated.h"
#include "rushlight/runtime.h"

namespace rushlight {
namespace vulkan {
namespace {

class LoadedWorkload final : public Loaded {
 public:
  LoadedWorkload(std::shared_ptr<Device> device, Workload workload, const DelegateCall& call)
      : device_(std::move(device)),
        executor_(*device_, std::move(workload), call.inputs, call.outputs, true),
        commands_(*device_) {
    executor_.record(commands_.current());
    commands_.cut();
  }

  void run(const DelegateCall& call) override {
    const auto bytes_of = [](const Tensor& x, const Storage& storage) {
      if (x.byte_count() != storage.packed().range) malformed("the size of a shader's tensor has changed");
      return x.byte_count();
    };
    for (size_t i = 0; const Tensor* x : call.inputs) {
      const Storage& storage = executor_.input(i++);
      std::memcpy(storage.mapped(), x->data, bytes_of(*x, storage));
    }
    commands_.run();
    for (size_t i = 0; const Tensor* x : call.outputs) {
      const Storage& storage = executor_.output(i++);
      std::memcpy(x->data, storage.mapped(), bytes_of(*x, storage));
    }
  }

 private:
  std::shared_ptr<Device> device_;
  Executor executor_;
  Commands commands_;
};

std::unique_ptr<Loaded> load(const DelegateCall& call) {
  constexpr size_t kIdentified = 8;
  if (call.payload.size() >= kIdentified && shaders::WorkloadBufferHasIdentifier(call.payload.data()))
    return load_workload(Device::open(call.gpu), read_shaders(call.payload), call);
  return load_partition(Device::open(call.gpu), call);
}

}  // namespace

std::unique_ptr<Loaded> load_workload(std::shared_ptr<Device> device, Workload workload,
                                      const DelegateCall& call) {
  return std::make_unique<LoadedWorkload>(std::move(device), std::move(workload), call);
}

Status GpuDelegate::availability() const { return without_throwing(check_machine_); }

Status GpuDelegate::init(DelegateCall& call) const {
  return without_throwing([&] { call.handle = load_(call).release(); });
}

Status GpuDelegate::run(const DelegateCall& call) const {
  return without_throwing([&] { static_cast<Loaded*>(call.handle)->run(call); });
}

Status GpuDelegate::store_state(const DelegateCall& call) const {
  return without_throwing([&] { static_cast<Loaded*>(call.handle)->store_state(call); });
}

void GpuDelegate::destroy(const DelegateCall& call) const { delete static_cast<Loaded*>(call.handle); }

}  // namespace vulkan

const Delegate& vulkan_delegate() {
  static constinit const vulkan::GpuDelegate kDelegate(
      "vulkan", [] { gpus(); }, vulkan::load);
  return kDelegate;
}

}  // namespace rushlight
