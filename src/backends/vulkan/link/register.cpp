// The shared libraries have this object file, so that the C interface can run programs for a GPU.

#include "host/c_interface.h"

namespace rushlight {
namespace {

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): it only stores a pointer.
[[maybe_unused]] const bool kIsRegistered = (host::linked_delegate = &vulkan_delegate()) != nullptr;

}  // namespace
}  // namespace rushlight
