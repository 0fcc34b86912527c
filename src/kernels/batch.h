#pragma once

#include "kernels/kernel.h"

namespace rushlight::kernels {

/// A step's `Adaptable` attributes.
struct Modules {
  std::string_view paths;
  std::span<const int64_t> columns;

  void bind(Binding& binding) {
    paths = binding.get(steps::Adaptable::kModules);
    columns = binding.get(steps::Adaptable::kModuleColumns);
  }
};

/// What a language model's engine lends to one run: whose tokens the rows are, where those conversations keep
/// their caches, and the adapter.
class Batch {
 public:
  /// Of each row. If it is empty, the method's own state is the cache, and only `adapt` is of use.
  std::span<const int64_t> positions;
  std::span<const int64_t> wanted_rows;

  /// The first later row that is of another conversation.
  virtual int64_t end_of_conversation(int64_t row) const = 0;

  /// A number for the part of each page that stands in for this state; or -1, unless one has so many bytes.
  virtual int64_t find_part(const Tensor& state, int64_t bytes) const = 0;
  /// That part of the page which holds a position of the row's conversation, or null.
  virtual std::byte* page(int64_t part, int64_t row, int64_t position) const = 0;

  /// What the adapter adds to the product of `x`, as [rows, columns], or null. It lasts until the next call.
  virtual const float* adapt(const Modules& modules, const Tensor& x, int64_t columns, Call& call) = 0;

 protected:
  ~Batch() = default;
};

/// The batch, if its conversations have pages.
inline const Batch* paged_batch(const Call& call) {
  return call.batch != nullptr && !call.batch->positions.empty() ? call.batch : nullptr;
}

inline const float* adaptation(Call& call, const Modules& modules, int64_t columns) {
  return call.batch != nullptr && !modules.paths.empty()
             ? call.batch->adapt(modules, call.input(steps::Layer::kX), columns, call)
             : nullptr;
}

inline int64_t expert_of(const Call& call, int64_t row) {
  const Tensor& experts = call.input(steps::ExpertMatmul::kExpert);
  return experts.as<int64_t>()[row * experts.strides[0]];
}

/// Fails the call unless the weights have each row's expert.
inline bool check_experts(Call& call) {
  const int64_t count = call.input(steps::ExpertMatmul::kWeight).sizes[0];
  for (int64_t row = 0; row < call.output().sizes[0]; ++row) {
    if (const int64_t expert = expert_of(call, row); expert < 0 || expert >= count)
      call.fail(failure(ErrorKind::kInput, "index {} is out of range for an axis of size {}", expert, count));
  }
  return call.status().ok();
}

inline Status missing_page(int64_t position) {
  return failure(ErrorKind::kFormat, "the model reaches position {}, which its conversation does not hold",
                 position);
}

}  // namespace rushlight::kernels
