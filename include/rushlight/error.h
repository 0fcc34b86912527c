#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace rushlight {

enum class ErrorKind : uint8_t {
  kFailure,      ///< Anything that fits none of the others, such as a file that cannot be opened.
  kUnsupported,  ///< A valid model or file that needs something this build lacks.
  kFormat,       ///< A damaged file, or one of another kind.
  kInput,        ///< Arguments that the model does not accept.
};

/// What every function of the C++ API throws. The message names the cause.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

}  // namespace rushlight
