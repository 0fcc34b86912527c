#include "os/library.h"

#include <dlfcn.h>

namespace rushlight::os {

Library::Library(const std::filesystem::path& path, bool is_lazy)
    : handle_(dlopen(path.c_str(), (is_lazy ? RTLD_LAZY : RTLD_NOW) | RTLD_LOCAL)),
      error_(is_loaded() ? "" : dlerror()) {}  // NOLINT(concurrency-mt-unsafe)

void* Library::function(const char* name) const { return dlsym(handle_, name); }

}  // namespace rushlight::os
