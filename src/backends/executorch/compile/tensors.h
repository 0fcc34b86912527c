#pragma once

#include "backends/executorch/compile/code.h"
#include "compiler/schedule/schedule.h"

namespace rushlight::executorch {

using compiler::View;

/// The data of a file, which its methods share.
struct Segments {
  /// As the schedules have them. Those that are tensors go into `constants`.
  Bytes weights;
  std::string constants = std::string(1, 0);
  std::map<std::pair<int64_t, int64_t>, uint32_t> constant_indices;  ///< By offset and size in `weights`.
  /// The first of each is a dummy, and the second constant is the byte for `Code::probe`.
  ir::List<uint64_t> weight_offsets{0, 0};
  ir::List<uint64_t> initial_offsets{0};
  std::string initial_state;
  std::map<std::string, uint32_t> initial_indices;  ///< By the name of the state.
  ir::List<Offset<pte::Payload>> payloads;
};

/// Gives the views of a schedule their tensors, at the places that the schedule planned.
class Tensors {
 public:
  Tensors(const compiler::Schedule& schedule, Segments& segments, Code& code);

  /// The view must be dense. Each buffer is written under one shape.
  int32_t to_write(const View& view);
  int32_t to_read(const View& view);
  /// Says that a buffer holds a number, which is this value.
  void set_number(const View& view, int32_t value) { numbers_[view.buffer] = value; }

  /// Working memory with the inputs and outputs, and then the state.
  ir::Ints arena_bytes() const;

 private:
  struct Place {
    uint32_t arena = 0;
    int64_t offset = 0;
    uint32_t data_index = 0;
    std::string name;
  };

  Place place_of(int64_t index);
  int32_t add(const ir::Type& type, const Place& place);
  int32_t tensor(const View& view);

  const compiler::Schedule& schedule_;
  Segments& segments_;
  Code& code_;
  int64_t arena_bytes_;
  std::map<int64_t, Place> places_;
  std::map<int64_t, View> written_as_;
  std::map<int64_t, int32_t> numbers_;
  std::map<std::string, int32_t> tensors_;
};

}  // namespace rushlight::executorch
