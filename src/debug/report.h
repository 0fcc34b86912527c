#pragma once

#include <filesystem>
#include <map>

#include "base/json.h"
#include "host/program.h"

namespace rushlight::debug {

/// Escapes text for HTML and SVG, between tags or in quotes.
std::string markup(std::string_view text);

struct Table {
  std::string title;
  std::vector<std::string> headings;
  /// This many columns at the start hold numbers.
  size_t number_count = 0;
  std::vector<std::vector<std::string>> rows;
  /// In a terminal. A page has them all.
  size_t most_rows = 15;

  /// Both are empty if there is no row.
  std::string text() const;
  std::string html() const;
};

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

  /// The reference lasts until the next table is added.
  Table& add_table(Table table) { return tables.emplace_back(std::move(table)); }
  std::string text() const;
};

/// What those three have in common.
struct Options {
  /// Of the program, for the page's title.
  std::string name;
  std::string method;
  int threads = 0;
  std::string gpu;
  /// How long to profile.
  double seconds = 1;
  /// Files to write, unless empty. The graph's is `.svg` or `.dot`.
  std::filesystem::path html;
  std::filesystem::path graph;
};

/// Such as "conv2d_3 (aten.conv2d.default) in layer1.0.conv1 at model.py:12".
std::string describe(const plan::Origin& origin);

/// What reports call a step of a plan.
struct StepName {
  /// The step runs a kernel.
  StepName(const plan::Plan& plan, uint32_t step);

  /// The exported node's name, or else the kernel's.
  std::string node() const { return origin != nullptr ? origin->node()->str() : kernel; }
  /// The origin's fields, if there is one.
  Json json() const;

  /// The kernel, or which partition it is.
  std::string kernel;
  /// Null for a partition, and in a stripped plan.
  const plan::Origin* origin = nullptr;
};

/// Such as "12.3%".
std::string percent(double part, double whole);

/// Writes the page and the drawing that the options ask for, with what these reports found.
void write_pictures(const Program& program, const Options& options,
                    const std::vector<const Report*>& reports);

/// Opens our file as it is, and compiles any other for the CPU.
Program open_any(const std::filesystem::path& path, const std::vector<std::filesystem::path>& data,
                 bool intermediates = false);

}  // namespace rushlight::debug
