#pragma once

// The passes that only a language model's method gets. rushlight/language.h says what that method does.

#include "ir/rewrite.h"

namespace rushlight::compiler {

/// Lets each token see the recurrent state that the one before it left. Only the work on that state goes into
/// the loop over the tokens, so the layers around it still read their weights once.
void scan_recurrent_state(ir::Graph& method);

/// Finds the products with weights that each row picks from a stack of experts.
ir::Rule expert_recognition();

/// Gives the float and block layers the `steps::Adaptable` attributes.
void mark_adaptable(ir::Graph& method);

/// Lets the tokens of one run be of several conversations, and gives logits for whichever the engine wants.
/// It takes a method whose KV caches are recognised, in which tokens meet only through those and recurrent
/// state. Returns the context, which is `longest` unless the graph has a table of positions; or nothing, and
/// then the method still takes one conversation.
std::optional<int64_t> batch_conversations(ir::Graph& method, int64_t longest);

}  // namespace rushlight::compiler
