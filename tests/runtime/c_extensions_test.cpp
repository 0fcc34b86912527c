#include "rushlight/c_extensions.h"

#include <gmock/gmock.h>

#include <cstring>

#include "harness.h"
#include "runtime/c_model.h"

namespace rushlight::testing {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)
using ::testing::ElementsAre;
using ::testing::HasSubstr;

class CExtensions : public ::testing::Test {
 protected:
  rushlight_status run() {
    const int64_t size = 4;
    const rushlight_tensor input = rushlight_contiguous(x.data(), RUSHLIGHT_FLOAT32, 1, &size);
    rushlight_tensor output = rushlight_contiguous(y.data(), RUSHLIGHT_FLOAT32, 1, &size);
    return rushlight_run(model, nullptr, &input, 1, &output, 1, &error);
  }

  std::array<float, 4> x{1, 2, 3, 4};
  std::array<float, 4> y{};
  rushlight_extensions extensions{};
  const rushlight_options options{.threads = 2, .extensions = &extensions};
  rushlight_model* model = nullptr;
  rushlight_error error;
};

rushlight_status scale(void* /*context*/, const rushlight_kernel_call* call, rushlight_error* error) {
  if (*static_cast<float*>(call->inputs[0].data) < 0) {
    std::strcpy(error->message, "it is negative");
    return RUSHLIGHT_INPUT_ERROR;
  }
  const auto body = [](void* context, int64_t begin, int64_t end) {
    const auto* own = static_cast<const rushlight_kernel_call*>(context);
    size_t count = 0;
    const auto factor = static_cast<float>(*rushlight_call_reals(own, "factor", &count));
    for (int64_t i = begin; i < end; ++i)
      static_cast<float*>(own->outputs[0].data)[i] = static_cast<float*>(own->inputs[0].data)[i] * factor;
  };
  rushlight_call_parallel_for(call, call->outputs[0].sizes[0], body,
                              const_cast<rushlight_kernel_call*>(call));
  return RUSHLIGHT_OK;
}

TEST_F(CExtensions, AKernelGetsItsArgumentsAndMayRefuse) {
  const Example example(0, [](Example& e) {
    const Value input = e.input({4});
    return Values{
        emit(kCustom, {input}, input.type(), {{kKernelName, "scale"}, {steps::Real{"factor"}, 2.5}})};
  });
  const Bytes& bytes = example.program().bytes();
  const rushlight_kernel kernel{"scale", scale};
  extensions = {&kernel, 1};
  ASSERT_EQ(rushlight_load_memory(bytes.data(), bytes.size(), &options, &model, &error), RUSHLIGHT_OK);
  ASSERT_EQ(run(), RUSHLIGHT_OK);
  EXPECT_THAT(y, ElementsAre(2.5, 5, 7.5, 10));
  x[0] = -1;
  EXPECT_EQ(run(), RUSHLIGHT_INPUT_ERROR);
  EXPECT_THAT(error.message, HasSubstr("it is negative"));
  rushlight_free(model);
}

TEST_F(CExtensions, ADelegateKeepsItsHandleAndGetsItsScratch) {
  int open = 0;
  rushlight_delegate delegate{
      "vulkan",
      [](void* context, rushlight_partition* partition, rushlight_error* /*error*/) {
        ++*static_cast<int*>(partition->handle = context);
        partition->scratch_bytes = partition->inputs[0].sizes[0] * int64_t{sizeof(float)};
        return partition->payload_size > 0 ? RUSHLIGHT_OK : RUSHLIGHT_FORMAT_ERROR;
      },
      [](void* /*context*/, const rushlight_partition* partition, rushlight_error* /*error*/) {
        auto* scratch = static_cast<float*>(partition->scratch);
        std::memcpy(scratch, partition->inputs[0].data, partition->scratch_bytes);
        std::reverse_copy(scratch, scratch + 4, static_cast<float*>(partition->outputs[0].data));
        return RUSHLIGHT_OK;
      },
      [](void* /*context*/, const rushlight_partition* partition) {
        --*static_cast<int*>(partition->handle);
      },
      &open};
  constexpr const char* kPath = RUSHLIGHT_RELEASED_FILES "/version_1/vulkan.pte";
  EXPECT_EQ(rushlight_load(kPath, &options, &model, &error), RUSHLIGHT_UNSUPPORTED);
  extensions = {.delegates = &delegate, .delegate_count = 1};
  ASSERT_EQ(rushlight_load(kPath, &options, &model, &error), RUSHLIGHT_OK) << error.message;
  delegate = {};
  ASSERT_EQ(run(), RUSHLIGHT_OK);
  EXPECT_THAT(y, ElementsAre(4, 3, 2, 1));
  EXPECT_EQ(open, 1);
  rushlight_free(model);
  EXPECT_EQ(open, 0);
  EXPECT_EQ(rushlight_load(kPath, &options, &model, &error), RUSHLIGHT_INPUT_ERROR);
}

}  // namespace
}  // namespace rushlight::testing
