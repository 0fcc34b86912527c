#pragma once

// The compile half of a back end. See docs/back-ends.md.
//
// The inputs and results of the graphs that it is shown have names that are safe anywhere.

#include <functional>

#include "compiler/options.h"
#include "compiler/quantize/rules.h"

namespace rushlight {
struct CompileOptions;
}

namespace rushlight::compiler {

struct Payload {
  Bytes bytes;
  /// Reaches the delegate beside the bytes. For ExecuTorch it is one compile spec, as KEY=VALUE.
  std::string options;
  std::map<std::string, int64_t> estimates;
};

/// Keeps an intermediate file, if the user asked for those.
using Dump = std::function<void(std::string_view extension, std::string_view content)>;

class Backend {
 public:
  virtual ~Backend() = default;

  /// The name of the `Delegate` that runs its payloads.
  virtual std::string_view delegate() const = 0;
  /// That of the back end of ExecuTorch's that runs them too, if there is one.
  virtual std::string_view executorch_delegate() const { return {}; }
  /// A back end like this one, if ExecuTorch's delegate reads other payloads than ours does.
  virtual std::shared_ptr<const Backend> for_executorch() const { return nullptr; }
  /// Likewise, if it has a use for options that are not its target's.
  virtual std::shared_ptr<const Backend> for_options(const CompileOptions& /*options*/) const {
    return nullptr;
  }
  virtual TargetRules quantization() const { return TargetRules::of_cpu(); }
  virtual bool has_floats() const { return true; }
  /// Whether one partition may compute both in floats and in integers.
  virtual bool mixes_floats() const { return true; }
  /// Whether its floats are float16.
  virtual bool computes_in_halves() const { return false; }

  /// Whether it takes each call's `Origin::precision`, and keeps float32 between calls, as the CPU does.
  virtual bool has_precisions() const { return false; }

  /// Whether it is shown sizes that vary, and the state that only its partition uses. That state comes as the
  /// last inputs, which the graph writes to. Its delegate must say the same.
  virtual bool has_sizes_and_state() const { return false; }
  /// Whether it is shown the primitives of `ir/attention.h`. If not, it sees the calls that spell them out.
  virtual bool has_rope_and_kv_cache() const { return false; }
  /// Whether a language model is compiled for it once for each of a few numbers of tokens.
  virtual bool has_fixed_chunks() const { return false; }

  /// Changes the whole method before it is partitioned. The CPU must still be able to run all of it.
  virtual void prepare(ir::Graph& /*method*/) const {}

  /// Throws `ErrorKind::kUnsupported`, with the reason, unless it can take this group of nodes.
  virtual void check(const ir::Graph& group) const = 0;

  /// The partition is made of groups that passed. If this throws `ErrorKind::kUnsupported`, it is tried on
  /// parts of the partition, to find the call to blame.
  virtual Payload compile(const ir::Graph& partition, const Dump& dump) const = 0;

  /// Sees at last the payloads of one shard's number, from all methods and sizes, and may make them share
  /// their bytes.
  virtual void link(const ir::List<Payload*>& /*payloads*/, const Dump& /*dump*/) const {}

  /// Takes bytes that were compiled earlier, with the names of their inputs and outputs.
  virtual Payload adopt(const Bytes& bytes, const ir::List<std::string>& /*inputs*/,
                        const ir::List<std::string>& /*outputs*/) const {
    return {bytes};
  }
};

/// The targets whose names have one start.
struct TargetFamily {
  std::string_view prefix;
  /// Null if it has no target of this name.
  std::shared_ptr<const Backend> (*open)(const std::string& name, Options& options);
  /// The usual spelling of what follows the prefix, if that is not in lower case.
  std::string (*respell)(std::string_view lower) = nullptr;
};

}  // namespace rushlight::compiler
