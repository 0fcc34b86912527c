#pragma once

#include "backends/tosa/compile/specification.h"
#include "compiler/backend.h"

namespace rushlight::tosa {

/// Its payload is the bare flatbuffer.
class Backend : public compiler::Backend {
 public:
  explicit Backend(Specification specification) : specification_(std::move(specification)) {}

  std::string_view delegate() const override { return "tosa"; }
  compiler::TargetRules quantization() const override { return specification_.quantization(); }
  bool has_floats() const override { return specification_.has_floats; }

  void prepare(ir::Graph& method) const override;
  void check(const ir::Graph& group) const override;
  compiler::Payload compile(const ir::Graph& partition, const compiler::Dump& dump) const override;
  compiler::Payload adopt(const Bytes& bytes, const ir::List<std::string>& inputs,
                          const ir::List<std::string>& outputs) const override;

 private:
  Specification specification_;
};

extern const compiler::TargetFamily kTargets;

}  // namespace rushlight::tosa
