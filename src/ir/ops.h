#pragma once

// Every primitive, and the functions that build nodes of them at the cursor. Those functions follow PyTorch's
// rules for broadcasting and promotion, and take negative axes. Most primitives are steps, whose inputs,
// attributes and exact meaning are in src/steps.

#include "ir/attention.h"
#include "ir/control.h"
#include "ir/elementwise.h"
#include "ir/indexing.h"
#include "ir/layers.h"
#include "ir/quantization.h"
#include "ir/shaping.h"
