#include "runtime/c_model.h"

#include <algorithm>

#include "base/size_op.h"
#include "format/plan.h"
#include "runtime/executor.h"

namespace rushlight::runtime {
namespace {

static_assert(RUSHLIGHT_MAX_RANK == kMaxRank &&
              RUSHLIGHT_INPUT_ERROR == static_cast<int>(ErrorKind::kInput) + 1);

Status find_method(const rushlight_model* model, const char* name, size_t& method) {
  RL_REQUIRE(model != nullptr, kInput, "the model is NULL");
  const format::Container& container = model->container();
  const std::string_view wanted = name != nullptr ? name : "forward";
  for (method = 0; method < container.method_count(); ++method) {
    if (container.method_name(method) == wanted || (name == nullptr && container.method_count() == 1))
      return {};
  }
  return failure(ErrorKind::kInput, "there is no method '{}'; `rushlight inspect` lists them", wanted);
}

Status describe(const rushlight_model* model, const char* name, bool is_input, size_t index,
                rushlight_port& port) {
  size_t method = 0;
  RL_TRY(find_method(model, name, method));
  const plan::Plan& plan = model->container().plan(method);
  const auto& ports = is_input ? *plan.inputs() : *plan.outputs();
  RL_REQUIRE(index < ports.size(), kInput, "there is no {} {}, but only {} of them",
             is_input ? "input" : "output", index, ports.size());
  const plan::Port& entry = *ports.Get(index);
  const plan::View& view = *plan.views()->Get(entry.view());
  std::array<int64_t, kMaxRank> sizes{};
  for (uint32_t axis = 0; axis < view.sizes()->size(); ++axis) {
    const plan::Size& size = *plan.sizes()->Get(view.sizes()->Get(axis));
    sizes[axis] = SizeOp{size.op()} == SizeOp::kConstant ? size.a() : -1;
  }
  port = {
      entry.name()->c_str(),
      rushlight_contiguous(nullptr, view.dtype(), static_cast<int32_t>(view.sizes()->size()), sizes.data()),
      entry.scale(), entry.zero_point(), entry.mutated() ? 1 : 0};
  return {};
}

Status check_counts(const plan::Plan& plan, size_t inputs, size_t outputs) {
  RL_REQUIRE(inputs == plan.inputs()->size() && outputs == plan.outputs()->size(), kInput,
             "got {} inputs and {} outputs, but the model has {} and {}", inputs, outputs,
             plan.inputs()->size(), plan.outputs()->size());
  return {};
}

}  // namespace

rushlight_status report(ErrorKind kind, std::string_view message, rushlight_error* error) {
  if (error != nullptr)
    *std::copy_n(message.data(), std::min(message.size(), sizeof error->message - 1), error->message) = 0;
  return static_cast<rushlight_status>(static_cast<int>(kind) + 1);
}

rushlight_status report(const Status& status, rushlight_error* error) {
  return status.ok() ? RUSHLIGHT_OK : report(status.kind(), status.message(), error);
}

Tensor from_c(const rushlight_tensor& x) {
  return {x.data, static_cast<DType>(0 <= x.dtype && x.dtype < UINT8_MAX ? x.dtype : UINT8_MAX),
          static_cast<int>(x.rank), std::to_array(x.sizes), std::to_array(x.strides)};
}

rushlight_tensor to_c(const Tensor& x) {
  return rushlight_contiguous(x.data, static_cast<int32_t>(x.dtype), x.rank, x.sizes.data());
}

}  // namespace rushlight::runtime

using namespace rushlight;           // NOLINT(google-build-using-namespace)
using namespace rushlight::runtime;  // NOLINT(google-build-using-namespace)

rushlight_tensor rushlight_contiguous(void* data, int32_t dtype, int32_t rank, const int64_t* sizes) {
  rushlight_tensor x{data, dtype, rank};
  // Such a tensor is refused where it is used.
  if (rank < 0 || rank > kMaxRank) return x;
  int64_t stride = is_valid_shape({sizes, static_cast<size_t>(rank)}) ? 1 : 0;
  for (int axis = rank - 1; axis >= 0; stride *= sizes[axis--]) {
    x.sizes[axis] = sizes[axis];
    x.strides[axis] = stride;
  }
  return x;
}

size_t rushlight_byte_count(const rushlight_tensor* tensor) {
  const Tensor x = from_c(*tensor);
  return 0 <= x.rank && x.rank <= kMaxRank && is_valid_shape(x.shape()) ? x.byte_count() : 0;
}

const char* rushlight_method_name(const rushlight_model* model, size_t index) {
  // A zero follows each string of a file.
  return model != nullptr && index < model->container().method_count()
             ? model->container().method_name(index).data()
             : nullptr;
}

rushlight_status rushlight_count_ports(const rushlight_model* model, const char* method, size_t* inputs,
                                       size_t* outputs, rushlight_error* error) {
  size_t number = 0;
  if (const Status status = find_method(model, method, number); !status.ok()) return report(status, error);
  if (inputs != nullptr) *inputs = model->container().plan(number).inputs()->size();
  if (outputs != nullptr) *outputs = model->container().plan(number).outputs()->size();
  return RUSHLIGHT_OK;
}

rushlight_status rushlight_input(const rushlight_model* model, const char* method, size_t index,
                                 rushlight_port* port, rushlight_error* error) {
  return report(describe(model, method, true, index, *port), error);
}

rushlight_status rushlight_output(const rushlight_model* model, const char* method, size_t index,
                                  rushlight_port* port, rushlight_error* error) {
  return report(describe(model, method, false, index, *port), error);
}

rushlight_status rushlight_run(rushlight_model* model, const char* method, const rushlight_tensor* inputs,
                               size_t input_count, rushlight_tensor* outputs, size_t output_count,
                               rushlight_error* error) {
  size_t number = 0;
  Status status = find_method(model, method, number);
  if (status.ok()) status = check_counts(model->container().plan(number), input_count, output_count);
  return status.ok() ? model->run(number, {inputs, input_count}, {outputs, output_count}, error)
                     : report(status, error);
}

void rushlight_reset(rushlight_model* model) {
  if (model != nullptr) model->reset();
}

void rushlight_seed(rushlight_model* model, uint64_t seed) {
  if (model != nullptr) model->environment().generator = {seed};
}

void rushlight_cancel(rushlight_model* model) {
  if (model != nullptr) model->cancel();
}

void rushlight_free(rushlight_model* model) {
  if (model != nullptr) model->destroy();
}
