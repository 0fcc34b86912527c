#pragma once

#include "format/container.h"
#include "os/inputs.h"
#include "runtime/executor.h"
#include "rushlight/runtime.h"

namespace rushlight {
namespace host {

/// Signal-to-noise ratios are in decibels, and NaN where they were not measured.
struct LayerFinding {
  std::string node;
  std::string module_path;
  std::string format;
  double weight_ratio;
  double output_ratio;
};

/// What the quantizer learned. It depends on the samples, so it is no part of the file.
struct Findings {
  std::string statistics;
  std::vector<std::vector<LayerFinding>> layers;  ///< By method.
  /// What the accuracy guard keeps wider, as names and formats, and the cosine without and with them.
  std::vector<std::pair<std::string, std::string>> overrides;
  std::optional<std::array<double, 2>> cosines;
  std::string worst_part;
  std::string cost;
};

}  // namespace host

struct Program::Contents {
  Bytes bytes;
  format::Container container;
  /// The container's own, or those of a `.ptd` file.
  Bytes weights;
  /// If not empty, this is the program, for another runtime, and the rest only describes it.
  Bytes foreign_file;
  std::vector<Signature> methods;
  host::Findings findings;
  /// The other files that it was made from, which saving it must not replace.
  std::vector<os::InputFile> inputs;

  bool is_foreign() const { return foreign_file.size() > 0; }
};

namespace host {

/// A size that varies is -1.
std::vector<int64_t> shape_of(const plan::Plan& plan, const plan::View& view);

/// A file that is opened when it is needed, or else its bytes with a name for errors.
struct DataSource {
  std::filesystem::path path;
  std::optional<Bytes> bytes;

  Bytes open() const;
};

/// `name` is for errors.
Program open_program(const Bytes& bytes, std::string_view name, const std::vector<DataSource>& data);
Program open_program(const Bytes& bytes, std::string_view name,
                     const std::vector<std::filesystem::path>& data);

/// The position of a method. Without a name: `forward`, or else the only one.
size_t find_method(const Program& program, std::string_view name);

/// Throws a failure of `executor`, with the operator and source line that it arose at.
void throw_if_failed(const Status& status, const runtime::Executor& executor);

}  // namespace host
}  // namespace rushlight
