#include "os/library.h"

#include "os/windows/win32.h"

namespace rushlight::os {

// These flags keep the current folder out of the search.
Library::Library(const std::filesystem::path& path, bool /*is_lazy*/)
    : handle_(LoadLibraryExW(
          std::filesystem::path(path).make_preferred().c_str(), nullptr,
          LOAD_LIBRARY_SEARCH_DEFAULT_DIRS | (path.is_absolute() ? LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR : 0))),
      error_(is_loaded() ? "" : std::system_category().message(static_cast<int>(GetLastError()))) {}

void* Library::function(const char* name) const {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(handle_), name));
}

}  // namespace rushlight::os
