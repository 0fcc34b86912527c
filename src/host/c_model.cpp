// The C interface's models that have an operating system.

#include "runtime/c_model.h"

#include "base/throw.h"
#include "host/c_interface.h"
#include "host/model.h"
#include "os/heap.h"

namespace rushlight::host {

void check_reserved(std::span<const int64_t> fields) {
  if (std::ranges::any_of(fields, std::identity()))
    unsupported("an option is set that this release lacks; start the options as zeros, or upgrade Rushlight");
}

LoadOptions::LoadOptions(const rushlight_options* given) {
  if (given == nullptr) return;
  check_reserved(given->reserved);
  if (given->data != nullptr) data.emplace_back(given->data);
  model.threads = given->threads;
  model.memory_limit = given->memory_limit;
  if (given->loop_budget != 0) model.loop_budget = given->loop_budget;
}

rushlight_status guarded(rushlight_error* error, FunctionRef<void()> body) {
  try {
    body();
    return RUSHLIGHT_OK;
  } catch (const Error& failure) {
    return runtime::report(failure.kind(), failure.what(), error);
  } catch (const std::bad_alloc&) {
    return runtime::report(ErrorKind::kFailure, "out of memory", error);
  } catch (const std::exception& failure) {
    return runtime::report(ErrorKind::kFailure, failure.what(), error);
  }
}

namespace {

class HostedModel final : public rushlight_model {
 public:
  HostedModel(Program program, const ModelOptions& options) : model_(std::move(program), options) {}

  const format::Container& container() const override { return model_.program.contents().container; }
  runtime::Environment& environment() override { return model_.environment; }

  rushlight_status run(size_t number, std::span<const rushlight_tensor> inputs,
                       std::span<rushlight_tensor> outputs, rushlight_error* error) override {
    return guarded(error, [&] {
      const std::lock_guard lock(mutex_);
      inputs_.resize(inputs.size());
      std::ranges::transform(inputs, inputs_.begin(), runtime::from_c);
      // The last results may be coming back as inputs, so their memory is used only every other time.
      std::swap(results_, earlier_results_);
      while (results_.size() < outputs.size()) results_.push_back(std::make_unique<runtime::Block>());
      model_.methods[number].run(inputs_, [this, &outputs](size_t index, Tensor wanted) {
        if (outputs[index].data != nullptr) return runtime::from_c(outputs[index]);
        rushlight::throw_if_failed(
            results_[index]->reserve(os::heap(), static_cast<int64_t>(wanted.byte_count())));
        wanted.data = results_[index]->data();
        outputs[index] = runtime::to_c(wanted);
        return wanted;
      });
    });
  }

  // A model that refuses this refuses every run too.
  void reset() override {
    guarded(nullptr, [this] { model_.reset(); });
  }
  void cancel() override { model_.environment.cancelled = true; }
  void destroy() override { delete this; }

 private:
  Model::Instance model_;
  ModelMutex mutex_;
  std::vector<Tensor> inputs_;
  std::vector<std::unique_ptr<runtime::Block>> results_;
  std::vector<std::unique_ptr<runtime::Block>> earlier_results_;
};

using Paths = std::vector<std::filesystem::path>;

rushlight_status load(FunctionRef<Program(const Paths& data)> open, const rushlight_options* given,
                      rushlight_model** model, rushlight_error* error) {
  *model = nullptr;
  return guarded(error, [&] {
    const LoadOptions options(given);
    *model = new HostedModel(open(options.data), options.model);
  });
}

}  // namespace
}  // namespace rushlight::host

using rushlight::Program;
using rushlight::host::load;

rushlight_status rushlight_load(const char* path, const rushlight_options* options, rushlight_model** model,
                                rushlight_error* error) {
  *model = nullptr;
  if (path == nullptr)
    return rushlight::runtime::report(rushlight::ErrorKind::kInput, "the path is NULL", error);
  return load([&](const auto& data) { return Program(path, data); }, options, model, error);
}

rushlight_status rushlight_load_memory(const void* program, size_t size, const rushlight_options* options,
                                       rushlight_model** model, rushlight_error* error) {
  return load(
      [&](const auto& data) {
        return Program(
            rushlight::Bytes{{static_cast<const std::byte*>(program), program != nullptr ? size : 0}}, data);
      },
      options, model, error);
}

rushlight_status rushlight_load_descriptor(int descriptor, int64_t offset, int64_t size,
                                           const rushlight_options* options, rushlight_model** model,
                                           rushlight_error* error) {
  return load([&](const auto& data) { return Program::from_descriptor(descriptor, offset, size, data); },
              options, model, error);
}
