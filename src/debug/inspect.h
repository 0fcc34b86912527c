#pragma once

#include "debug/report.h"

namespace rushlight::debug {

struct InspectOptions : Options {
  /// A folder for the delegates' payloads, unless empty.
  std::filesystem::path extract;
};

/// A delegate's, in the vendor's format.
struct Payload {
  std::string method;
  std::string backend;
  Bytes bytes;
};

/// What some of a file's bytes are for.
using Spending = std::vector<std::pair<std::string, int64_t>>;

/// Adds a table in which `rest` is what is left of `whole`. Returns the same as JSON.
Json add_spending(Report& report, Spending spending, std::string rest, size_t whole);

/// These two tell what a file of another format holds, without compiling it.
Report describe_executorchs(const Bytes& file, const std::vector<std::filesystem::path>& data,
                            std::vector<Payload>& payloads);
Report describe_exported(const Bytes& file);

/// `Program::report`, and what the bytes are spent on.
Report summarize(const Program& program);

Report inspect(const Program& program, const InspectOptions& options);

/// Of ExecuTorch's file or a `.pt2` it gives what that holds, and then what it compiles to for the CPU.
Report inspect(const std::filesystem::path& path, const std::vector<std::filesystem::path>& data,
               const InspectOptions& options);

}  // namespace rushlight::debug
