#pragma once

// What a file holds, read without compiling it.

#include "debug/report.h"

namespace rushlight::debug {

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

Report describe_executorchs(const Bytes& file, const std::vector<std::filesystem::path>& data,
                            std::vector<Payload>& payloads);

Report describe_exported(const Bytes& file);

}  // namespace rushlight::debug
