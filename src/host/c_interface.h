#pragma once

// What the C functions for models and for text share.

#include "base/function_ref.h"
#include "base/paths.h"
#include "base/throw.h"
#include "rushlight/c.h"
#include "rushlight/runtime.h"

struct rushlight_program {
  rushlight::Program program;
};

namespace rushlight::host {

/// Turns what `body` throws into a status and a message.
rushlight_status guarded(rushlight_error* error, FunctionRef<void()> body);

/// The delegate for a GPU, in a shared library that has it.
extern const Delegate* linked_delegate;

/// Throws unless they are all zero.
void check_reserved(std::span<const int64_t> fields);

template <class T>
T* given(T* pointer, std::string_view name) {
  if (pointer == nullptr) fail(ErrorKind::kInput, "the {} is NULL", name);
  return pointer;
}

inline std::filesystem::path given_path(const char* path) { return to_path(given(path, "path")); }

/// It may be null if it is empty.
template <class T>
std::span<T> given(T* items, size_t count, std::string_view name) {
  return {count > 0 ? given(items, name) : items, count};
}

/// `make` returns a new handle.
template <class Handle, class Make>
rushlight_status create(Handle** handle, rushlight_error* error, Make make) {
  return guarded(error, [&] {
    *given(handle, "place for the result") = nullptr;
    *handle = make();
  });
}

struct LoadOptions {
  /// They may be null.
  explicit LoadOptions(const rushlight_options* given);

  std::vector<std::filesystem::path> data;
  ModelOptions model;
  /// They must outlive the model.
  std::vector<std::shared_ptr<const Delegate>> delegates;
};

void add_extensions(const rushlight_extensions& extensions, LoadOptions& options);

}  // namespace rushlight::host
