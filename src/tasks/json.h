#pragma once

#include "base/json.h"
#include "rushlight/tasks.h"

namespace rushlight::tasks {

/// `text` is what the labels are of, if they are of its tokens.
inline Json json_of(std::span<const Label> labels, std::string_view text = {}) {
  return Json::list(labels, [&](const Label& each) {
    Json plain = Json::object({{"label", each.label}, {"score", each.score}});
    if (each.end == 0) return plain;
    return std::move(plain).with(
        {{"text", text.substr(each.start, each.end - each.start)}, {"start", each.start}, {"end", each.end}});
  });
}

}  // namespace rushlight::tasks
