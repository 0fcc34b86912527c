#include <gtest/gtest.h>

#include <atomic>
#include <latch>
#include <utility>

#include "harness.h"
#include "host/isa.h"
#include "host/model.h"
#include "host/program.h"
#include "io/arrays/array.h"
#include "os/heap.h"

namespace {

std::atomic<int64_t> allocations = 0;

}  // namespace

// The address sanitizer brings an allocator of its own, which must stay.
#ifdef __SANITIZE_ADDRESS__
extern "C" [[gnu::visibility("default")]] void __sanitizer_malloc_hook(const volatile void*, size_t) {
  ++allocations;
}
#else
// NOLINTBEGIN(bugprone-reserved-identifier, readability-*)
extern "C" {
void* __libc_malloc(size_t);
void* __libc_memalign(size_t, size_t);
[[gnu::visibility("default")]] void* malloc(size_t bytes) { return ++allocations, __libc_malloc(bytes); }
[[gnu::visibility("default")]] void* aligned_alloc(size_t alignment, size_t bytes) {
  return ++allocations, __libc_memalign(alignment, bytes);
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-*)
#endif

namespace rushlight::testing {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

/// Has most kinds of step, a size that varies without bound, and one that depends on the data.
Values many_steps(Example& e) {
  const Window window{{1, 1}, {1, 1}, {1, 1}, {1, 1}};
  Value x = e.input({e.varying_size(1, kInt64Max), 3, 10, 10});
  x = clamp(conv(x, e.weight({8, 3, 3, 3}), e.weight({8}), window, 1), 0, 6);
  x = pool(conv(x, e.weight({8, 1, 3, 3}), {}, window, 8), {3, 3}, window, {"max"})[0];
  x = norm(transpose(flatten(resize(x, {4, 5}, {.mode = "linear", .factors = {0, 0}}), 2)), {}, {}, 1e-5,
           true);
  x = softmax(linear(attention(x, x, x, {}, 1, true), e.weight({5, 8}), {}), -1);
  const auto grow = [](const Values& carried) { return Values{carried[0] * 2}; };
  x = loop(
      {x},
      [](const Values& carried) {
        return mean(carried[0], {0, 1, 2}) < 1;
      },
      grow)[0];
  const Value chosen = take(flatten(x), 0, positions_of(x > 1));
  return {gather(x, 1, argsort(cumulate("add", x, 2), 1, 2)), chosen};
}

TEST(Array, AShapeWhoseSizeOverflowsIsRefused) {
  EXPECT_THROW(io::new_array("", DType::kFloat32, std::array<int64_t, 2>{int64_t{1} << 61, 2}), Error);
}

TEST(Model, AWarmRunAllocatesNothing) {
  const Example example(0, [](Example& e) { return many_steps(e); });
  for (const int threads : {1, 2}) {
    const int64_t at_start = allocations;
    Model::Instance model(example.program(), {.threads = threads});
    // The sanitizer allocates as a thread starts, which may be late.
    std::latch started(threads);
    model.pool.run(threads, [&](int64_t, int) { started.arrive_and_wait(); });
    Method& method = model.methods.front();
    std::vector<Tensor> smaller = example.inputs();
    smaller[0].sizes[0] = 1;
    method.run(example.inputs());
    const int64_t when_warm = allocations;
    ASSERT_GT(when_warm, at_start) << "allocations are not being counted";
    for (const auto* inputs : {&example.inputs(), &std::as_const(smaller), &example.inputs()})
      method.run(*inputs);
    EXPECT_EQ(allocations, when_warm);
  }
}

TEST(Executor, RunsInMemoryThatItIsLent) {
  const Example example(0, [](Example& e) {
    return Values{softmax(linear(e.input({3, 7}), e.weight({5, 7}), {}), 1)};
  });
  const format::Container& container = example.program().contents().container;
  alignas(kAlignment) static std::array<std::byte, 1 << 14> buffer;
  runtime::FixedMemory memory(buffer);
  const runtime::Environment environment{.memory = &memory, .operators = runtime::all_operators()};
  std::vector<float> result(15);

  const int64_t at_start = allocations;
  runtime::Executor executor;
  ASSERT_TRUE(executor.load(container.plan(0), container.weights(), {}, environment).ok());
  ASSERT_TRUE(executor.set_inputs(example.inputs()).ok());
  executor.set_output(0, result.data());
  ASSERT_TRUE(executor.run().ok());
  EXPECT_EQ(allocations, at_start);
  EXPECT_EQ(result, example.run("generic", 1));
}

/// Gives a damaged plan no more than a real one would need.
class LimitedMemory final : public runtime::Memory {
 public:
  std::byte* allocate(size_t bytes) override {
    return bytes < 1 << 22 ? os::heap().allocate(bytes) : nullptr;
  }
  void release(std::byte* data, size_t bytes) override { os::heap().release(data, bytes); }
};

Status try_running(const format::Container& container, std::span<const Tensor> inputs,
                   kernels::MicrokernelTable microkernels) {
  LimitedMemory memory;
  const runtime::Environment environment{.memory = &memory,
                                         .operators = runtime::all_operators(),
                                         .microkernels = microkernels,
                                         .loop_budget = 10};
  runtime::Executor executor;
  std::array<runtime::Block, 2> outputs;
  RL_TRY(executor.load(container.plan(0), container.weights(), {}, environment));
  RL_TRY(executor.set_inputs(inputs));
  for (size_t i = 0; i < std::min<size_t>(outputs.size(), container.plan(0).outputs()->size()); ++i) {
    if (!executor.wants_memory(i)) continue;
    RL_TRY(outputs[i].reserve(memory, static_cast<int64_t>(executor.output(i).byte_count())));
    executor.set_output(i, outputs[i].data());
  }
  return executor.run();
}

TEST(Executor, ADamagedFileIsRefusedOrRunsWithinItsMemory) {
  Example example(0, [](Example& e) { return many_steps(e); });
  const Bytes& whole = example.program().bytes();
  const int64_t head_bytes = example.program().contents().container.weights().data() - whole.data();
  const host::Isa* isa = nullptr;
  ASSERT_TRUE(host::choose_isa("", isa).ok());
  const os::Allocation copy(std::ssize(whole.span));
  int refused = 0;
  for (int round = 0; round < 4000; ++round) {
    std::ranges::copy(whole.span, copy.data());
    copy.data()[example.random.between(0, head_bytes / 4 - 1) * 4] ^= static_cast<std::byte>(1 << round % 8);
    format::Container container;
    const bool ok = container.open({copy.data(), whole.size()}).ok() &&
                    try_running(container, example.inputs(),
                                round % 4 == 0 ? kernels::MicrokernelTable() : isa->microkernels())
                        .ok();
    refused += ok ? 0 : 1;
  }
  EXPECT_GT(refused, 1000);
}

TEST(Model, ACustomKernelGetsItsArgumentsAndMayRefuse) {
  const Example example(0, [](Example& e) {
    const Value x = transpose(e.input({2, 3}));
    return Values{emit(kCustom, {x}, x.type(), {{kKernelName, "scale"}, {steps::Real{"factor"}, 2.5}})};
  });
  bool refuses = true;
  const auto scale = [&](const KernelCall& call) {
    if (refuses) throw Error(ErrorKind::kInput, "not today");
    call.parallel_for(call.output(0).element_count(), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        call.output(0).as<float>()[i] =
            call.input(0).as<float>()[i] * static_cast<float>(call.reals("factor")[0]);
    });
  };
  Model model(example.program(), {.kernels = {{"scale", scale}}});
  EXPECT_THROW(model.method().run(example.inputs()), Error);
  refuses = false;
  EXPECT_EQ(model.method().run(example.inputs())[0].as<float>()[1],
            example.inputs()[0].as<float>()[3] * 2.5f);
}

}  // namespace
}  // namespace rushlight::testing
