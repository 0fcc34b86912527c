// Runs a TOSA partition through Arm's reference model. It is for checking a program, and not for speed.

#include <algorithm>
#include <cstring>

#include "base/text.h"
#include "base/throw.h"
#include "io/arrays/npy.h"
#include "os/files.h"
#include "process/tools.h"
#include "rushlight/delegate.h"

namespace rushlight {
namespace {

constexpr process::Tool kReferenceModel{"tosa_reference_model", "tosa"};

std::vector<std::string> file_names(std::string_view role, size_t count) {
  std::vector<std::string> names;
  while (names.size() < count) names.push_back(fmt::format("{}{}.npy", role, names.size()));
  return names;
}

/// Without its warnings about versions, which are harmless.
std::string reason_in(std::string_view output) {
  std::vector<std::string_view> lines = split(output, "\n");
  std::erase_if(lines,
                [](std::string_view line) { return line.starts_with("WARNING") || line.ends_with("():"); });
  return join(lines, " ");
}

/// The options are the names of the inputs and then, after a semicolon, those of the outputs.
void run_partition(const DelegateCall& call) {
  const process::Workspace workspace;
  const std::vector<std::string> inputs = file_names("input", call.inputs.size());
  const std::vector<std::string> outputs = file_names("output", call.outputs.size());
  os::write_file(workspace / "graph.tosa", Bytes{call.payload}.text());
  for (size_t i = 0; i < inputs.size(); ++i) {
    Tensor x = *call.inputs[i];
    if (x.rank == 0) x.sizes[x.rank++] = 1;
    os::write_file(workspace / inputs[i], io::write_npy(x));
  }
  const size_t middle = call.options.find(';');
  const auto [status, output] = workspace.run(
      kReferenceModel,
      {"--tosa_file=graph.tosa", "--flatbuffer_dir=.", "--output_dir=.",
       fmt::format("--ifm_name={}", call.options.substr(0, middle)), "--ifm_file=" + join(inputs, ","),
       fmt::format("--ofm_name={}", call.options.substr(middle + 1)), "--ofm_file=" + join(outputs, ",")});
  if (status == 1)
    fail(ErrorKind::kInput, "TOSA's result is unpredictable for these inputs: {}", reason_in(output));
  if (status != 0)
    fail(ErrorKind::kFailure, "the TOSA reference model failed with status {}: {}", status,
         reason_in(output));

  for (size_t i = 0; i < outputs.size(); ++i) {
    const Tensor& wanted = *call.outputs[i];
    const io::Array got = io::read_npy("", os::map_file(workspace / outputs[i]).text());
    if (got.tensor.dtype != wanted.dtype || got.tensor.element_count() != wanted.element_count())
      malformed("the TOSA graph's output {} is {}[{}], but the program wants {}[{}]", i,
                name_of(got.tensor.dtype), join(got.tensor.shape()), name_of(wanted.dtype),
                join(wanted.shape()));
    std::memcpy(wanted.data, got.tensor.data, wanted.byte_count());
  }
}

class ReferenceModel final : public Delegate {
 public:
  std::string_view name() const override { return "tosa"; }
  Status availability() const override {
    return without_throwing([] { kReferenceModel.find(); });
  }
  Status init(DelegateCall& /*call*/) const override { return {}; }
  Status run(const DelegateCall& call) const override {
    return without_throwing([&] { run_partition(call); });
  }
};

}  // namespace

const Delegate& tosa_delegate() {
  static constinit const ReferenceModel kDelegate;
  return kDelegate;
}

}  // namespace rushlight
