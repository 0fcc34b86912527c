#include <fcntl.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include "harness.h"
#include "os/files.h"
#include "process/tools.h"
#include "runtime/c_model.h"

namespace rushlight::testing {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

/// The program lies at an offset, as an app's asset does, and its descriptor is closed before the change.
TEST(Mapping, AnEmptiedFileFailsCallsFromCAndReadsAsZeros) {
  constexpr int64_t kOffset = 4096 + 128;
  Example example{0, [](Example& e) { return Values{matmul(e.input({2, 600}), e.weight({600, 600}))}; }};
  const std::string_view program = example.program().bytes().text();
  const process::Workspace folder;
  os::write_file(folder / "app", std::string(kOffset, 'x') + std::string(program));
  const int file = open((folder / "app").c_str(), O_RDONLY);
  rushlight_model* model = nullptr;
  rushlight_error error;
  ASSERT_EQ(rushlight_load_descriptor(file, kOffset, std::ssize(program), nullptr, &model, &error),
            RUSHLIGHT_OK);
  const Bytes bytes = Program::from_descriptor(file, kOffset, std::ssize(program)).bytes();
  close(file);
  const rushlight_tensor input = runtime::to_c(example.inputs()[0]);
  rushlight_tensor output{};
  ASSERT_EQ(rushlight_run(model, nullptr, &input, 1, &output, 1, &error), RUSHLIGHT_OK);
  EXPECT_THAT(std::span(static_cast<const float*>(output.data), 1200),
              ::testing::Pointwise(::testing::FloatNear(1e-3), example.run("generic", 1)));

  std::filesystem::resize_file(folder / "app", 0);
  EXPECT_EQ(rushlight_run(model, nullptr, &input, 1, &output, 1, &error), RUSHLIGHT_FAILURE);
  EXPECT_THAT(error.message, ::testing::HasSubstr("was overwritten"));
  rushlight_port port;
  EXPECT_EQ(rushlight_input(model, nullptr, 0, &port, &error), RUSHLIGHT_OK);
  EXPECT_EQ(bytes.text().substr(program.size() / 2).find_first_not_of('\0'), std::string_view::npos);
  rushlight_free(model);
}

}  // namespace
}  // namespace rushlight::testing
