#pragma once

#include "compiler/schedule/schedule.h"

namespace rushlight::compiler {

/// Computes the weights of the methods, gives their schedules the offsets, and returns the `.pte` file.
Bytes write_file(const std::list<ir::Graph>& methods, List<Schedule>& schedules, bool with_checksum = false);
/// Schedules them first. Only primitives that have a CPU kernel may be left in them.
Bytes write_file(const std::list<ir::Graph>& methods);

/// A finished container with its extended header, padded to where its segments start.
std::string with_header(const flatbuffers::FlatBufferBuilder& builder, int64_t segments_bytes);

}  // namespace rushlight::compiler
