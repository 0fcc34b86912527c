#pragma once

#include "ir/graph.h"

namespace rushlight::import::pt2 {

/// The name of a native kernel, by its operator: "my.scale", or with an overload "my.scale.default".
using CustomKernels = std::map<std::string, std::string>;

/// Lists every operator that a model needs and we lack, each with its source lines.
class MissingOperators : public Error {
 public:
  MissingOperators(const std::string& message, std::vector<std::string> operators)
      : Error(ErrorKind::kUnsupported, message), operators(std::move(operators)) {}

  std::vector<std::string> operators;
};

/// Lowers the program in a `.pt2` file into `graph`, whose constants then point into `file`.
void import_program(const Bytes& file, const CustomKernels& custom_kernels, ir::Graph& graph);

}  // namespace rushlight::import::pt2
