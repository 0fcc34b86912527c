// The C interface's models that have an operating system.

#include "runtime/c_model.h"

#include "base/paths.h"
#include "base/throw.h"
#include "host/c_interface.h"
#include "host/model.h"
#include "os/files.h"
#include "os/heap.h"

namespace rushlight::host {

const Delegate* linked_delegate = nullptr;

void check_reserved(std::span<const int64_t> fields) {
  if (std::ranges::any_of(fields, std::identity()))
    unsupported("an option is set that this release lacks; start the options as zeros, or upgrade Rushlight");
}

LoadOptions::LoadOptions(const rushlight_options* given) {
  const rushlight_options defaults{};
  if (given == nullptr) given = &defaults;
  check_reserved(given->reserved);
  if (given->data != nullptr) data.push_back(to_path(given->data));
  if (given->extensions != nullptr) add_extensions(*given->extensions, *this);
  // After the user's, which may have its name.
  if (linked_delegate != nullptr) model.delegates.push_back(linked_delegate);
  if (given->gpu != 0) model.gpu = std::to_string(given->gpu);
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
  HostedModel(Program program, const LoadOptions& options)
      : options_(options), model_(std::move(program), options.model) {}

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
  LoadOptions options_;
  Model::Instance model_;
  ModelMutex mutex_;
  std::vector<Tensor> inputs_;
  std::vector<std::unique_ptr<runtime::Block>> results_;
  std::vector<std::unique_ptr<runtime::Block>> earlier_results_;
};

using Paths = std::vector<std::filesystem::path>;

rushlight_status load(FunctionRef<Program(const Paths& data)> open, const rushlight_options* given,
                      rushlight_model** model, rushlight_error* error) {
  return create(model, error, [&] {
    const LoadOptions options(given);
    return new HostedModel(open(options.data), options);
  });
}

DataSource source_of(const rushlight_source& source) {
  if (source.path != nullptr) return {to_path(source.path)};
  if (source.size < 0) fail(ErrorKind::kInput, "a file's size is {}, but cannot be negative", source.size);
  if (source.memory != nullptr)
    return {"the memory",
            Bytes{{static_cast<const std::byte*>(source.memory), static_cast<size_t>(source.size)}}};
  return {fmt::format("descriptor {}", source.descriptor),
          os::map_part(source.descriptor, source.offset, source.size)};
}

}  // namespace
}  // namespace rushlight::host

using rushlight::Program;
using rushlight::host::given;
using rushlight::host::given_path;
using rushlight::host::load;

const char* rushlight_version() { return RUSHLIGHT_VERSION; }

rushlight_status rushlight_open(const rushlight_source* file, const rushlight_source* data, size_t data_count,
                                rushlight_program** program, rushlight_error* error) {
  using namespace rushlight::host;  // NOLINT(google-build-using-namespace)
  return create(program, error, [&] {
    std::vector<DataSource> sources;
    for (const rushlight_source& each : given(data, data_count, "list of .ptd files"))
      sources.push_back(source_of(each));
    const DataSource own = source_of(*given(file, "file"));
    return new rushlight_program{open_program(own.open(), rushlight::to_utf8(own.path), sources)};
  });
}

rushlight_status rushlight_load_program(const rushlight_program* program, const rushlight_options* options,
                                        rushlight_model** model, rushlight_error* error) {
  return load([&](const auto& /*data*/) { return given(program, "program")->program; }, options, model,
              error);
}

void rushlight_program_free(rushlight_program* program) { delete program; }

rushlight_status rushlight_load(const char* path, const rushlight_options* options, rushlight_model** model,
                                rushlight_error* error) {
  return load([&](const auto& data) { return Program(given_path(path), data); }, options, model, error);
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
