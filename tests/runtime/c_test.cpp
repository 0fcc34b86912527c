#include "rushlight/c.h"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include <utility>

#include "harness.h"
#include "host/footprint.h"
#include "os/files.h"
#include "os/heap.h"
#include "process/tools.h"
#include "runtime/c_model.h"
#include "runtime/memory.h"

namespace rushlight::testing {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)
using ::testing::HasSubstr;

class CInterface : public ::testing::Test {
 protected:
  void TearDown() override { rushlight_free(model); }

  rushlight_status load_static(const std::byte* program, int64_t arena_bytes) {
    return rushlight_load_static(program, bytes.size(), arena.data(), arena_bytes, &model, &error);
  }

  void expect_right_results() {
    std::vector<float> results(size_t{40} * 30);
    rushlight_port port;
    ASSERT_EQ(rushlight_output(model, nullptr, 0, &port, &error), RUSHLIGHT_OK);
    port.tensor.data = results.data();
    ASSERT_EQ(rushlight_run(model, "forward", &input, 1, &port.tensor, 1, &error), RUSHLIGHT_OK)
        << error.message;
    EXPECT_THAT(results, ::testing::Pointwise(::testing::FloatNear(1e-4), example.run("generic", 1)));
  }

  Example example{0, [](Example& e) {
                    return Values{softmax(matmul(e.input({40, 20}), e.weight({20, 30})), 1)};
                  }};
  const Bytes& bytes = example.program().bytes();
  rushlight_tensor input = runtime::to_c(example.inputs()[0]);
  os::Allocation arena{1 << 20};
  rushlight_model* model = nullptr;
  rushlight_error error;
};

TEST_F(CInterface, HeedsItsOptionsAndRefusesLaterOnes) {
  rushlight_options options{.memory_limit = 1};
  EXPECT_EQ(rushlight_load_memory(bytes.data(), bytes.size(), &options, &model, &error), RUSHLIGHT_FAILURE);
  EXPECT_THAT(error.message, HasSubstr("out of memory"));
  options = {.reserved = {0, 1}};
  EXPECT_EQ(rushlight_load_memory(bytes.data(), bytes.size(), &options, &model, &error),
            RUSHLIGHT_UNSUPPORTED);
}

TEST_F(CInterface, OpensWeightsApartFromAPathMemoryOrADescriptor) {
  const process::Workspace folder;
  const std::string path = folder / "model.pte";
  const std::string data = folder / "weights.ptd";
  example.program().save(path, data);
  const Bytes weights = os::map_file(data);
  const int descriptor = open(data.c_str(), O_RDONLY);
  const rushlight_source file{.path = path.c_str()};
  const int64_t size = std::ssize(weights.span);
  rushlight_program* program = nullptr;
  EXPECT_EQ(rushlight_open(&file, nullptr, 0, &program, &error), RUSHLIGHT_INPUT_ERROR);
  for (const rushlight_source& source :
       std::initializer_list<rushlight_source>{{.path = data.c_str()},
                                               {.memory = weights.data(), .size = size},
                                               {.descriptor = descriptor, .size = size}}) {
    ASSERT_EQ(rushlight_open(&file, &source, 1, &program, &error), RUSHLIGHT_OK) << error.message;
    ASSERT_EQ(rushlight_load_program(program, nullptr, &model, &error), RUSHLIGHT_OK);
    rushlight_program_free(program);
    expect_right_results();
    EXPECT_STREQ(rushlight_method_name(model, 0), "forward");
    EXPECT_EQ(rushlight_method_name(model, 1), nullptr);
    rushlight_free(std::exchange(model, nullptr));
  }
  close(descriptor);
  EXPECT_STREQ(rushlight_version(), RUSHLIGHT_VERSION);
}

TEST_F(CInterface, ASeedRepeatsTheDraws) {
  const Example noise(0, [](Example&) { return ir::Values{emit(ir::kRandom, {}, {DType::kInt64})}; });
  const Bytes file = noise.program().bytes();
  ASSERT_EQ(rushlight_load_memory(file.data(), file.size(), nullptr, &model, &error), RUSHLIGHT_OK);
  const auto draw = [&] {
    uint64_t bits = 0;
    rushlight_tensor out = rushlight_contiguous(&bits, RUSHLIGHT_INT64, 0, nullptr);
    EXPECT_EQ(rushlight_run(model, nullptr, nullptr, 0, &out, 1, &error), RUSHLIGHT_OK);
    return bits;
  };
  // It is the first known answer that Philox4x32-10 was published with.
  constexpr uint64_t kFirst = 0xe169c58d6627e8d5;
  EXPECT_NE(draw(), kFirst);
  rushlight_seed(model, 0);
  EXPECT_EQ(draw(), kFirst);
  EXPECT_NE(draw(), kFirst);
  rushlight_reset(model);
  EXPECT_EQ(draw(), kFirst);
}

TEST_F(CInterface, LoadsFromPartOfAnOpenFile) {
  const process::Workspace folder;
  os::write_file(folder / "app", std::string(5003, 'x') + std::string(bytes.text()) + "more");
  const int file = open((folder / "app").c_str(), O_RDONLY);
  EXPECT_EQ(rushlight_load_descriptor(file, 5008, std::ssize(bytes.span), nullptr, &model, &error),
            RUSHLIGHT_INPUT_ERROR);
  EXPECT_THAT(error.message, HasSubstr("from offset 5008"));
  EXPECT_EQ(rushlight_load_descriptor(file, 0, 64, nullptr, &model, nullptr), RUSHLIGHT_FORMAT_ERROR);
  ASSERT_EQ(rushlight_load_descriptor(file, 5003, std::ssize(bytes.span), nullptr, &model, &error),
            RUSHLIGHT_OK);
  close(file);
  expect_right_results();
}

TEST_F(CInterface, RefusesWrongArgumentsAndGoesOn) {
  for (const bool is_static : {false, true}) {
    rushlight_free(model);
    ASSERT_EQ(is_static ? load_static(bytes.data(), 1 << 20)
                        : rushlight_load_memory(bytes.data(), bytes.size(), nullptr, &model, &error),
              RUSHLIGHT_OK);
    rushlight_port port;
    rushlight_tensor wrong = input;
    EXPECT_EQ(rushlight_input(model, nullptr, 1, &port, &error), RUSHLIGHT_INPUT_ERROR);
    EXPECT_EQ(rushlight_run(model, "other", &input, 1, &wrong, 1, &error), RUSHLIGHT_INPUT_ERROR);
    EXPECT_THAT(error.message, HasSubstr("no method 'other'"));
    EXPECT_EQ(rushlight_run(model, nullptr, &input, 1, &wrong, 1, &error), RUSHLIGHT_INPUT_ERROR);
    EXPECT_THAT(error.message, HasSubstr("float32[40, 30]"));
    wrong.rank = 99;
    EXPECT_EQ(rushlight_run(model, nullptr, &wrong, 1, &wrong, 1, &error), RUSHLIGHT_INPUT_ERROR);
    expect_right_results();
  }
}

TEST_F(CInterface, AStaticModelSaysWhatItNeeds) {
  const int64_t needed = host::static_arena_bytes(example.program()).value();
  for (int64_t size = 0; size < needed - kAlignment; size += 61) {
    ASSERT_EQ(load_static(bytes.data(), size), RUSHLIGHT_FAILURE);
    EXPECT_THAT(error.message, HasSubstr(fmt::format("the arena has {} bytes", size)));
  }
  EXPECT_THAT(error.message, HasSubstr(fmt::format("needs at least {};", needed - kAlignment)));
  EXPECT_EQ(load_static(bytes.data() + 4, needed), RUSHLIGHT_FAILURE);
  EXPECT_THAT(error.message, HasSubstr("must be aligned to 64"));
  EXPECT_EQ(load_static(nullptr, needed), RUSHLIGHT_INPUT_ERROR);
  ASSERT_EQ(rushlight_load_static(bytes.data(), bytes.size(), arena.data() + 1, needed, &model, &error),
            RUSHLIGHT_OK);
  expect_right_results();
}

TEST(FixedMemory, PartsNeverMeetAndAllComeBack) {
  const os::Allocation arena(1 << 16);
  runtime::FixedMemory memory({arena.data(), 1 << 16});
  Random random(0);
  std::array<runtime::Block, 8> blocks;
  for (int round = 0; round < 2000; ++round) {
    const int64_t chosen = random.between(0, 7);
    runtime::Block& block = blocks[chosen];
    ASSERT_EQ(std::count(block.data(), block.data() + block.bytes(), std::byte(chosen)), block.bytes());
    block.borrow(nullptr, 0);
    ASSERT_TRUE(block.reserve(memory, random.between(1, 4000)).ok());
    std::fill_n(block.data(), block.bytes(), std::byte(chosen));
  }
  for (runtime::Block& block : blocks) block.borrow(nullptr, 0);
  EXPECT_EQ(memory.used(), 0);
}

}  // namespace
}  // namespace rushlight::testing
