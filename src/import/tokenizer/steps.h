#pragma once

#include <map>

#include "base/json_fields.h"
#include "format/text_generated.h"

namespace rushlight::import {

/// As `Language::classes`.
using Classes = std::map<std::string, std::string>;

inline std::string text_of(JsonElement object, std::string_view name, std::string_view otherwise = "") {
  return std::string(field<std::string_view>(object, name, otherwise));
}

/// The parts of a stage, with sequences spread out.
std::vector<JsonElement> parts_of(simdjson::simdjson_result<JsonElement> stage, std::string_view list);

std::string prepend_scheme(JsonElement metaspace);

struct TokenizerSteps {
  using List = flatbuffers::Offset<flatbuffers::Vector<flatbuffers::Offset<language::Step>>>;
  List normalizers;
  List splitters;
  bool is_byte_level;
};

TokenizerSteps write_steps(flatbuffers::FlatBufferBuilder& builder, JsonElement root, const Classes& classes);

}  // namespace rushlight::import
