#pragma once

// What the C functions for text and for tasks share.

#include "host/c_interface.h"
#include "rushlight/c_text.h"
#include "rushlight/text.h"

namespace rushlight::text {

/// Each handle keeps the delegates that its model uses.
using Delegates = std::vector<std::shared_ptr<const Delegate>>;

/// `make` returns a string or a vector.
template <class Make>
rushlight_status fill(rushlight_buffer* buffer, rushlight_error* error, Make make) {
  return host::guarded(error, [&] {
    *host::given(buffer, "place for the result") = {};
    const auto items = make();
    const std::span<const std::byte> bytes = std::as_bytes(std::span(items));
    auto* data = new std::byte[bytes.size() + 1]();
    std::ranges::copy(bytes, data);
    *buffer = {data, items.size()};
  });
}

/// It may be null.
Sampling from_c(const rushlight_sampling* wanted, const LanguageModel& model);

}  // namespace rushlight::text

struct rushlight_language_model {
  rushlight::text::Delegates delegates;
  rushlight::LanguageModel model;
};

struct rushlight_reply {
  rushlight::text::Delegates delegates;
  rushlight::Reply reply;
  std::optional<std::string> piece;
};
