#pragma once

#include "text/reply.h"

namespace rushlight::text {

/// A chat is its turns. The template makes a prompt of all of them each time, and the engine finds out how
/// much of that a cache holds.
struct Conversation {
  struct Turn {
    /// The user's text; or the JSON of any other messages, if it `is_json`.
    std::string message;
    bool is_json;
    std::shared_ptr<Generated> reply;
  };

  void check_system() const;
  /// The latest that is there, or null.
  const std::shared_ptr<const Cache>& latest_cache();

  std::shared_ptr<Loaded> loaded;
  ChatOptions options;
  std::vector<Turn> turns;
  size_t dropped = 0;
  /// That of the last reply, which keeps its cache.
  std::shared_ptr<Job> job;
  /// From before that reply.
  std::shared_ptr<const Cache> cache;
  /// The file that it was last restored from or saved to, and the fingerprint of what that held.
  std::filesystem::path file;
  uint64_t filed = 0;
};

}  // namespace rushlight::text
