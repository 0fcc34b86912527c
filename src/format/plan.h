#pragma once

#include "base/status.h"
#include "format/plan_generated.h"

namespace rushlight::format {

/// Branches and loops nest no deeper, which bounds the stack that a run needs.
inline constexpr int kMaxNesting = 32;

/// Checks everything about a plan that does not depend on sizes: afterwards every reference in it is valid,
/// steps nest properly, and none writes to a constant.
Status open_plan(std::span<const std::byte> bytes, const plan::Plan*& opened);

inline std::string_view text_of(const flatbuffers::String* text) {
  return text != nullptr ? std::string_view(text->c_str(), text->size()) : std::string_view();
}

template <class T>
uint32_t length_of(const flatbuffers::Vector<T>* list) {
  return list != nullptr ? list->size() : 0;
}

/// FlatBuffers' verifier does not check this for items of more than four bytes.
template <class T>
bool is_aligned(const flatbuffers::Vector<T>* list) {
  return length_of(list) == 0 ||
         reinterpret_cast<uintptr_t>(list->Data()) % alignof(std::remove_pointer_t<T>) == 0;
}

inline const plan::Buffer& buffer_of(const plan::Plan& plan, uint32_t view) {
  return *plan.buffers()->Get(plan.views()->Get(view)->buffer());
}

}  // namespace rushlight::format
