#pragma once

#include "import/pte/delegates.h"

namespace rushlight::import::pte {

/// A partition of ExecuTorch's `EthosUBackend`, with the blocks that it keeps in named data put back.
Delegated read_ethos_u(const File& file, const schema::Delegate& delegate);

}  // namespace rushlight::import::pte
