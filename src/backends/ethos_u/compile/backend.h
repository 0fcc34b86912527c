#pragma once

#include "compiler/backend.h"

namespace rushlight::ethos_u {

/// For a name such as "ethos-u55-128". It lowers to TOSA, and has Arm's Vela compile that.
extern const compiler::TargetFamily kTargets;

/// Compiles a TOSA graph into the blob that ExecuTorch's `EthosUBackend` reads too. The options of the result
/// are how many bytes of fast memory it needs.
compiler::Payload run_vela(std::string_view tosa, const ir::Graph& partition,
                           std::vector<std::string> arguments, const compiler::Dump& dump);

}  // namespace rushlight::ethos_u
