#pragma once

// What stands behind the C interface. A static model and a hosted one derive from it.

#include "format/container.h"
#include "rushlight/c.h"

namespace rushlight::runtime {
struct Environment;
}

struct rushlight_model {
  virtual const rushlight::format::Container& container() const = 0;
  virtual rushlight::runtime::Environment& environment() = 0;
  /// The counts are those of the method's ports.
  virtual rushlight_status run(size_t method, std::span<const rushlight_tensor> inputs,
                               std::span<rushlight_tensor> outputs, rushlight_error* error) = 0;
  virtual void reset() = 0;
  virtual void cancel() = 0;
  virtual void destroy() = 0;

 protected:
  ~rushlight_model() = default;
};

namespace rushlight::runtime {

rushlight_status report(ErrorKind kind, std::string_view message, rushlight_error* error);
rushlight_status report(const Status& status, rushlight_error* error);

Tensor from_c(const rushlight_tensor& x);
rushlight_tensor to_c(const Tensor& x);

}  // namespace rushlight::runtime
