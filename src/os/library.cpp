#include "os/library.h"

#include <dlfcn.h>

#include "base/throw.h"

namespace rushlight::os {

Library::Library(const std::string& path, bool is_lazy)
    : handle_(dlopen(path.c_str(), (is_lazy ? RTLD_LAZY : RTLD_NOW) | RTLD_LOCAL)),
      error_(is_loaded() ? "" : dlerror()) {}  // NOLINT(concurrency-mt-unsafe)

const Library& Library::expect_loaded(std::string_view name) const {
  if (!is_loaded()) unsupported("cannot load {}: {}", name, error_);
  return *this;
}

void* Library::function(const char* name) const { return dlsym(handle_, name); }

}  // namespace rushlight::os
