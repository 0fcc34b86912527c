#pragma once

#include "import/tokenizer/steps.h"

namespace rushlight::import {

/// Reads `tokenizer.json`, so that a device builds no tables.
flatbuffers::Offset<language::Tokenizer> write_tokenizer(flatbuffers::FlatBufferBuilder& builder,
                                                         const std::string& json, const Classes& classes);

}  // namespace rushlight::import
