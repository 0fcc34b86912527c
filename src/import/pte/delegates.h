#pragma once

#include "import/pte/values.h"

namespace rushlight::import::pte {

/// ExecuTorch's back ends whose payloads a delegate of ours runs as they are, and that delegate.
inline constexpr std::pair<std::string_view, std::string_view> kSharedBackends[] = {
    {"EthosUBackend", "ethos-u"}, {"QnnBackend", "qnn"}, {"VgfBackend", "vgf"}};

/// Empty if there is none.
std::string_view our_delegate_for(std::string_view backend);

/// Keeps a call of such a back end as a partition.
void import_partition(std::string_view delegate, const Bytes& payload, const ir::Ints& arguments,
                      Values& values);

}  // namespace rushlight::import::pte
