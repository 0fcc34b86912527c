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

/// Something that costs much time, accuracy or space.
struct Finding {
  /// Such as "62% of the time".
  std::string cost;
  std::string cause;
  std::string advice;
};

struct Chart {
  struct Item {
    std::string label;
    double value;
    /// The value, as it is to be read.
    std::string text;
    /// The part of a bar that is drawn solid, if not all.
    std::optional<double> part;
  };

  std::string title;
  std::string caption;
  std::vector<Item> items;
  /// If there is one, the items are columns in their order, on an axis of this unit. Else they are bars.
  std::string unit;
  /// A line across the columns. Those under it are marked.
  std::optional<double> floor;

  /// Empty if there is no item.
  std::string html() const;
};

/// What `inspect`, `profile`, `compare` or `tune` found.
struct Report {
  std::string title;
  std::string summary;
  std::vector<Table> tables;
  Json json;

  /// The worst is first.
  std::vector<Finding> findings;
  /// For the page: numbers with their names, and charts.
  std::vector<std::pair<std::string, std::string>> figures;
  std::vector<Chart> charts;

  /// For drawings, by node.
  std::map<std::string, double> milliseconds;
  std::map<std::string, double> decibels;
  std::string diverging;

  /// The reference lasts until the next table is added.
  Table& add_table(Table table) { return tables.emplace_back(std::move(table)); }
  /// Keeps the first three, in the JSON too.
  void set_findings(std::vector<Finding> all);
  std::string text() const;
};

constexpr size_t kMostFindings = 3;

/// What `inspect`, `profile` and `compare` have in common.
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
  /// The module's path, or else that.
  std::string place() const {
    return origin != nullptr && origin->module_path()->size() > 0 ? origin->module_path()->str() : node();
  }
  /// The origin's fields, if there is one.
  Json json() const;

  /// The kernel, or which partition it is.
  std::string kernel;
  bool is_partition = false;
  /// Null for a partition, and in a stripped plan.
  const plan::Origin* origin = nullptr;
};

/// With three digits or so, such as "12.3 ms".
std::string milliseconds_text(double milliseconds);

/// Such as "12.3%".
std::string percent(double part, double whole);

/// Writes the page and the drawing that the options ask for, with what these reports found.
void write_pictures(const Program& program, const Options& options,
                    const std::vector<const Report*>& reports);

/// Opens our file as it is, and compiles any other for the CPU.
Program open_any(const std::filesystem::path& path, const std::vector<std::filesystem::path>& data,
                 bool intermediates = false);

}  // namespace rushlight::debug
