#pragma once

// For the layers above the core.

#include <array>

#include "base/throw.h"

namespace rushlight {

inline constexpr std::string_view kBase64 =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

inline std::string to_base64(std::string_view bytes) {
  std::string text;
  for (size_t bit = 0; bit < bytes.size() * 8; bit += 6) {
    const auto byte = [&](size_t i) { return i < bytes.size() ? static_cast<uint8_t>(bytes[i]) : 0; };
    text += kBase64[(byte(bit / 8) << 8 | byte(bit / 8 + 1)) >> (10 - bit % 8) & 63];
  }
  return text.append(-text.size() % 4, '=');
}

/// It may be broken into lines. `role` is for the message.
inline std::string from_base64(std::string_view text, std::string_view role) {
  std::array<int8_t, 256> digits;
  digits.fill(-1);
  for (int8_t digit = 0; const char letter : kBase64) digits[static_cast<uint8_t>(letter)] = digit++;
  std::string bytes;
  for (size_t pending = 0, bits = 0;
       const uint8_t letter : text.substr(0, text.find_last_not_of("=\r\n") + 1)) {
    if (letter == '\r' || letter == '\n') continue;
    if (digits[letter] < 0) fail(ErrorKind::kInput, "{} is not base64", role);
    pending = pending << 6 | digits[letter];
    bits += 6;
    if (bits >= 8) bytes += static_cast<char>(pending >> (bits -= 8));
  }
  return bytes;
}

}  // namespace rushlight
