#pragma once

// What lets tools speak of a program in the terms of the user's model.

#include "ir/graph.h"

namespace rushlight::compiler {

/// Labels the results of each call that computes something, and the inputs.
void label_calls(ir::Graph& method);

/// Hands the label of each float on to the integers that it becomes, since those are what later calls see.
void label_integers(ir::Graph& method);

/// Makes the labelled values outlast fusion and leave their partitions. Floats inside a step that is meant to
/// run on integers are left alone.
void keep_labelled(ir::Graph& method);

ir::Outline outline_of(const ir::Graph& method);

}  // namespace rushlight::compiler
