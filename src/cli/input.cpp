// What people type: lines on the standard input, and files of JSON.

#include <simdjson.h>

#include <iostream>

#include "base/throw.h"
#include "cli/commands.h"
#include "os/files.h"
#include "text/value.h"

namespace rushlight::cli {
namespace {

void walk(simdjson::ondemand::value value, int depth) {
  using enum simdjson::ondemand::json_type;
  if (depth > text::Value::kMostDepth) return;
  const simdjson::ondemand::json_type type = value.type();
  if (type == object) {
    for (auto field : value.get_object()) walk(field.value(), depth + 1);
  } else if (type == array) {
    for (auto item : value.get_array()) walk(item.value(), depth + 1);
  }
}

/// Such as ", near line 3", or nothing. Only the parser that works on demand can tell.
std::string place_of_fault(const std::string& json) {
  const simdjson::padded_string padded(json);
  simdjson::ondemand::parser parser;
  simdjson::ondemand::document document;
  const char* place = nullptr;
  if (parser.iterate(padded).get(document) != simdjson::SUCCESS) return "";
  try {
    walk(document.get_value(), 0);
  } catch (const simdjson::simdjson_error&) {
    if (document.current_location().get(place) != simdjson::SUCCESS) return "";
  }
  return place == nullptr ? "" : fmt::format(", near line {},", 1 + std::count(padded.data(), place, '\n'));
}

}  // namespace

std::string read_json(const std::string& path) {
  if (path.empty()) return path;
  if (path.starts_with("{\"") || path.starts_with("[{"))
    fail(ErrorKind::kInput, "'{:.40}' is JSON itself; save it in a file, and give the file's name", path);
  std::string json = os::read_text(path);
  if (!without_throwing([&] { text::parse_json(json, path); }).ok())
    text::parse_json(json, path + place_of_fault(json));
  return json;
}

std::optional<std::string> read_line() {
  // Windows' programs put these two around a line.
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (std::string line; std::getline(std::cin, line)) {
    if (line.starts_with(kByteOrderMark)) line.erase(0, kByteOrderMark.size());
    if (line.ends_with('\r')) line.pop_back();
    return line;
  }
  if (std::ferror(stdin) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot read the standard input");
  return std::nullopt;
}

}  // namespace rushlight::cli
