#pragma once

// HTTP/1.1, by Boost.Beast. Each connection has a thread.

#include <functional>
#include <stdexcept>
#include <string>

namespace rushlight::serve {

/// It becomes the response, unless that has started.
struct Refusal : std::runtime_error {
  Refusal(int status, const std::string& message) : std::runtime_error(message), status(status) {}
  int status;
};

/// One request and its response. Once the client has gone, writing does nothing.
class Exchange {
 public:
  virtual std::string_view method() const = 0;
  /// Without its query.
  virtual std::string_view path() const = 0;
  /// Empty if there is none.
  virtual std::string_view header(std::string_view name) const = 0;
  /// It is read only now, so a request can be refused first. Throws a `Refusal` if it is too large or broken.
  virtual std::string body() = 0;
  virtual bool has_client() = 0;

  virtual void respond(int status, std::string_view type, std::string content) = 0;
  /// Sends the data of a server-sent event. The first starts the response, which ends with the handler.
  virtual void send_event(std::string_view data) = 0;

 protected:
  ~Exchange() = default;
};

/// Whether a name or an address, with or without a port, is this machine's own.
bool is_loopback(std::string_view host);

/// Tells `announce` the address that it listens at, and then serves until the process ends. A port of 0 is
/// any that is free. A body may have `most_body_bytes`. `describe` gives the JSON for a refusal.
[[noreturn]] void listen(const std::string& host, uint16_t port, uint64_t most_body_bytes,
                         const std::function<void(const std::string&)>& announce,
                         const std::function<void(Exchange&)>& handle,
                         const std::function<std::string(const Refusal&)>& describe);

}  // namespace rushlight::serve
