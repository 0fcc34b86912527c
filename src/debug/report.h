#pragma once

#include <filesystem>
#include <map>

#include "base/json.h"
#include "debug/table.h"
#include "host/program.h"

namespace rushlight::debug {

/// What `inspect`, `profile` or `compare` found.
struct Report {
  std::string title;
  std::string summary;
  std::vector<Table> tables;
  Json json;

  /// For drawings, by node.
  std::map<std::string, double> milliseconds;
  std::map<std::string, double> decibels;
  std::string diverging;

  std::string text() const;
};

/// What those three have in common.
struct Options {
  /// Of the program, for the page's title.
  std::string name;
  std::string method;
  int threads = 0;
  /// How long to profile.
  double seconds = 1;
  /// Files to write, unless empty. The graph's is `.svg` or `.dot`.
  std::filesystem::path html;
  std::filesystem::path graph;
};

/// Such as "conv2d_3 (aten.conv2d.default) in layer1.0.conv1 at model.py:12".
std::string describe(const plan::Origin& origin);

/// Such as "12.3%".
std::string percent(double part, double whole);

/// Opens our file as it is, and compiles any other for the CPU.
Program open_any(const std::filesystem::path& path, const std::vector<std::filesystem::path>& data,
                 bool intermediates = false);

}  // namespace rushlight::debug
