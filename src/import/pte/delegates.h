#pragma once

#include "import/pte/values.h"

namespace rushlight::import::pte {

/// ExecuTorch's back ends whose payloads a delegate of ours runs as they are, and that delegate.
inline constexpr std::pair<std::string_view, std::string_view> kSharedBackends[] = {
    {"EthosUBackend", "ethos-u"}, {"QnnBackend", "qnn"}, {"VgfBackend", "vgf"}};

/// Empty if there is none.
std::string_view our_delegate_for(std::string_view backend);

/// The key of the compile spec that carries our delegate's options through a file for ExecuTorch.
inline constexpr std::string_view kOwnOptions = "rushlight_options";
/// The last input and output of a partition whose payload declares state. No other port has such a name.
inline constexpr const char* kStatePort = "(state)";

/// Empty if there is none of the key.
std::string_view compile_spec(const schema::Delegate& delegate, std::string_view key);

/// What our delegate gets for one of theirs.
struct Delegated {
  Bytes payload;
  std::string options;
  /// The first value of what theirs keeps from call to call, if it keeps anything.
  Bytes state;
};

/// A partition of ExecuTorch's `EthosUBackend`, with the blocks that it keeps in named data put back.
Delegated read_ethos_u(const File& file, const schema::Delegate& delegate);

/// Keeps a call of one of `kSharedBackends` as a partition.
void import_partition(const File& file, const schema::Method& method, const schema::DelegateCall& call,
                      Values& values);

/// Lowers an XNNPACK partition at the cursor. `arguments` are the values that it reads and writes.
void import_xnnpack(const File& file, const Bytes& payload, const ir::Ints& arguments, Values& values);

}  // namespace rushlight::import::pte
