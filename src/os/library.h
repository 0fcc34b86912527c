#pragma once

#include <filesystem>
#include <string>

#include "base/throw.h"

namespace rushlight::os {

/// A shared library, which stays loaded for the life of the process.
class Library {
 public:
  /// A name without a folder is looked for in the system's places. A lazy one binds each symbol when first
  /// used.
  explicit Library(const std::filesystem::path& path, bool is_lazy = false);

  bool is_loaded() const { return handle_ != nullptr; }
  /// Throws, with the system's reason, unless it is loaded. `name` is for the message.
  const Library& expect_loaded(std::string_view name) const {
    if (!is_loaded()) unsupported("cannot load {}: {}", name, error_);
    return *this;
  }
  /// Null if it has none of that name.
  void* function(const char* name) const;

 private:
  void* handle_;
  std::string error_;
};

}  // namespace rushlight::os
