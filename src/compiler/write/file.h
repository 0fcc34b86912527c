#pragma once

#include <unordered_map>
#include "compiler/schedule/schedule.h"

namespace rushlight::compiler {

/// Computes the weights of the methods, gives their schedules the offsets, and returns the `.pte` file.
Bytes write_file(const std::list<ir::Graph>& methods, List<Schedule>& schedules, bool with_checksum = false);
/// Schedules them first. Only primitives that have a CPU kernel may be left in them.
Bytes write_file(const std::list<ir::Graph>& methods);

/// A finished container with its extended header, padded to where its segments start.
std::string with_header(const flatbuffers::FlatBufferBuilder& builder, int64_t segments_bytes);

/// Lays out the weights and the state that the methods of a file share. Equal weights are stored once.
class WeightStore {
 public:
  /// Gives the state its offsets, and lists the parts that do not start as zeros.
  explicit WeightStore(List<Schedule>& methods);

  /// Enough room for `fill`, even if no two weights are equal.
  int64_t most_bytes() const;

  /// Computes every weight straight into `segment`, and sets the offsets. Returns how many bytes it used.
  int64_t fill(const std::list<ir::Graph>& graphs, std::byte* segment);

 private:
  void fill_method(const ir::Graph& graph, Schedule& method);
  int64_t keep(std::string_view content);

  List<Schedule>& methods_;
  std::byte* segment_ = nullptr;
  int64_t used_ = 0;
  std::unordered_map<std::string_view, int64_t> offsets_;
};

}  // namespace rushlight::compiler
