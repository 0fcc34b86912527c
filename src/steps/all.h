#pragma once

#include "steps/attention.h"
#include "steps/batch.h"
#include "steps/elementwise.h"
#include "steps/indexing.h"
#include "steps/integer.h"
#include "steps/layers.h"
#include "steps/matrices.h"
#include "steps/sequences.h"

/// Every step that has a kernel of ours. The kernel of `steps::Name` is `kernels::kName`.
#define RL_STEPS(X)       \
  RL_ELEMENTWISE_STEPS(X) \
  RL_INDEXING_STEPS(X)    \
  RL_BATCH_STEPS(X)       \
  RL_LAYER_STEPS(X) RL_ATTENTION_STEPS(X) RL_INTEGER_STEPS(X) RL_SEQUENCE_STEPS(X) RL_MATRIX_STEPS(X)

namespace rushlight::steps {

/// By the stored name. Null if none of those has it.
const Definition* find_step(std::string_view name);

}  // namespace rushlight::steps
