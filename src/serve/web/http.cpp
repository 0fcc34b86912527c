#include "serve/web/http.h"

// Boost 1.81's Asio uses this without including it.
#include <utility>

#include <boost/asio/ip/tcp.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/core/tcp_stream.hpp>
#include <boost/beast/http.hpp>
#include <thread>

#include "base/letter_case.h"
#include "base/throw.h"

namespace rushlight::serve {
namespace {

namespace asio = boost::asio;
namespace beast = boost::beast;
namespace http = beast::http;
using asio::ip::tcp;
using Failure = boost::system::error_code;

constexpr uint32_t kMostHeaderBytes = 16 << 10;
/// Each takes four descriptors, of the 1024 that a process usually has.
constexpr int kMostConnections = 200;
/// For a request's header, for its body, and for each write.
constexpr std::chrono::seconds kPatience{30};
/// A socket that is closed with a request unread may lose its response, so the rest is read for so long.
constexpr std::chrono::seconds kLinger{2};

std::string_view plain(beast::string_view text) { return {text.data(), text.size()}; }

class Connection final : public Exchange {
 public:
  explicit Connection(uint64_t most_body_bytes) : most_body_bytes_(most_body_bytes) {}

  tcp::socket& socket() { return stream_.socket(); }

  void serve(const std::function<void(Exchange&)>& handle,
             const std::function<std::string(const Refusal&)>& describe) {
    do {
      is_streaming_ = false;
      const auto refuse = [&](const Refusal& refusal) {
        is_streaming_ ? send_event(describe(refusal))
                      : respond(refusal.status, "application/json", describe(refusal));
      };
      try {
        if (!read_header()) return;
        handle(*this);
      } catch (const Refusal& refusal) {
        refuse(refusal);
      } catch (const std::exception& error) {
        refuse(Refusal(500, error.what()));
      }
      if (is_streaming_ && is_chunked()) write("0\r\n\r\n");
    } while (stays_open());
    linger();
  }

  std::string_view method() const override { return plain(parser_->get().method_string()); }
  std::string_view path() const override {
    const std::string_view target = plain(parser_->get().target());
    return target.substr(0, target.find('?'));
  }
  std::string_view header(std::string_view name) const override {
    return plain(parser_->get()[{name.data(), name.size()}]);
  }

  std::string body() override {
    if (lower_case(header("Expect")) == "100-continue") write("HTTP/1.1 100 Continue\r\n\r\n");
    if (!parser_->is_done())
      check(await([&](auto done) { http::async_read(stream_, buffer_, *parser_, done); }));
    return std::move(parser_->get().body());
  }

  bool has_client() override {
    Failure failure;
    std::array<char, 1> next{};
    std::ignore = socket().non_blocking(true, failure);
    if (!is_broken_) socket().receive(asio::buffer(next), tcp::socket::message_peek, failure);
    is_broken_ |= failure && failure != asio::error::would_block;
    return !is_broken_;
  }

  void respond(int status, std::string_view type, std::string content) override {
    const bool is_head = parser_ && parser_->is_header_done() && parser_->get().method() == http::verb::head;
    write(head(status, type, fmt::format("Content-Length: {}\r\n", content.size())) +
          (is_head ? "" : content));
  }

  void send_event(std::string_view data) override {
    std::string start;
    if (!std::exchange(is_streaming_, true))
      start = head(200, "text/event-stream", is_chunked() ? "Transfer-Encoding: chunked\r\n" : "");
    const std::string event = fmt::format("data: {}\n\n", data);
    write(start + (is_chunked() ? fmt::format("{:x}\r\n{}\r\n", event.size(), event) : event));
  }

 private:
  /// Only Asio's operations that are asynchronous can time out.
  template <class Start>
  Failure await(Start start, std::chrono::steady_clock::duration patience = kPatience) {
    Failure result;
    stream_.expires_after(patience);
    start([&](Failure failure, size_t bytes) {
      result = failure;
      last_bytes_ = bytes;
    });
    context_.restart();
    context_.run();
    return result;
  }

  void check(Failure failure) const {
    if (failure == http::error::body_limit)
      throw Refusal(413, fmt::format("the request's body has more than {} bytes", most_body_bytes_));
    if (failure == http::error::header_limit || failure == http::error::buffer_overflow)
      throw Refusal(431, fmt::format("the request's header has more than {} bytes", kMostHeaderBytes));
    if (failure) throw Refusal(400, "the request is not valid HTTP: " + failure.message());
  }

  /// Returns whether the client has sent any.
  bool read_header() {
    parser_.emplace();
    parser_->header_limit(kMostHeaderBytes);
    parser_->body_limit(most_body_bytes_);
    const Failure failure =
        await([&](auto done) { http::async_read_header(stream_, buffer_, *parser_, done); });
    if (failure && !parser_->got_some()) return false;
    // Beast's limit holds for what it has not parsed yet, and not for the whole.
    check(!failure && last_bytes_ > kMostHeaderBytes ? Failure(http::error::header_limit) : failure);
    return true;
  }

  bool is_chunked() const { return parser_ && parser_->get().version() >= 11; }
  bool stays_open() const {
    return !is_broken_ && parser_ && parser_->is_done() && parser_->keep_alive() && is_chunked();
  }

  std::string head(int status, std::string_view type, std::string_view more) const {
    return fmt::format(
        "HTTP/1.1 {} {}\r\nContent-Type: {}\r\nCache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\n"
        "Content-Security-Policy: default-src 'self'; img-src data:; frame-ancestors 'none'\r\n{}{}{}\r\n",
        status, plain(http::obsolete_reason(http::int_to_status(status))), type, more,
        stays_open() ? "" : "Connection: close\r\n",
        status == 401   ? "WWW-Authenticate: Bearer\r\n"
        : status == 503 ? "Retry-After: 1\r\n"
                        : "");
  }

  void write(const std::string& bytes) {
    if (!is_broken_)
      is_broken_ = bool(await([&](auto done) { asio::async_write(stream_, asio::buffer(bytes), done); }));
  }

  void linger() {
    Failure failure;
    std::ignore = socket().shutdown(tcp::socket::shutdown_send, failure);
    std::string ignored(kMostHeaderBytes, 0);
    for (const auto end = std::chrono::steady_clock::now() + kLinger;
         !failure && std::chrono::steady_clock::now() < end;)
      failure = await([&](auto done) { stream_.async_read_some(asio::buffer(ignored), done); },
                      end - std::chrono::steady_clock::now());
  }

  uint64_t most_body_bytes_;
  asio::io_context context_{1};
  beast::tcp_stream stream_{context_};
  beast::flat_buffer buffer_{4 * size_t{kMostHeaderBytes}};
  std::optional<http::request_parser<http::string_body>> parser_;
  /// How many the last operation has read or written.
  size_t last_bytes_ = 0;
  bool is_streaming_ = false;
  bool is_broken_ = false;
};

tcp::acceptor open_port(asio::io_context& context, const std::string& host, uint16_t port) try {
  // A name could resolve to any address, so this one is not looked up.
  const std::string address = lower_case(host) == "localhost" ? "127.0.0.1" : host;
  return {context, tcp::resolver(context).resolve(address, std::to_string(port))->endpoint()};
} catch (const boost::system::system_error& error) {
  fail(ErrorKind::kFailure, "cannot listen on port {} of {}: {}", port, host, error.code().message());
}

}  // namespace

bool is_loopback(std::string_view host) {
  const bool has_port = host.starts_with('[') || host.find(':') == host.rfind(':');
  const size_t first = host.starts_with('[') ? 1 : 0;
  const std::string name =
      lower_case(has_port ? host.substr(first, host.find(first == 1 ? ']' : ':') - first) : host);
  Failure failure;
  const asio::ip::address address = asio::ip::make_address(name, failure);
  return name == "localhost" || (!failure && address.is_loopback());
}

void listen(const std::string& host, uint16_t port, uint64_t most_body_bytes,
            const std::function<void(const std::string&)>& announce,
            const std::function<void(Exchange&)>& handle,
            const std::function<std::string(const Refusal&)>& describe) {
  asio::io_context context;
  tcp::acceptor acceptor = open_port(context, host, port);
  const tcp::endpoint own = acceptor.local_endpoint();
  const std::string address = own.address().to_string();
  announce(fmt::format("http://{}:{}", own.address().is_v6() ? "[" + address + "]" : address, own.port()));
  std::atomic<int> open = 0;
  while (true) {
    try {
      auto connection = std::make_unique<Connection>(most_body_bytes);
      acceptor.accept(connection->socket());
      connection->socket().set_option(tcp::no_delay(true));
      if (open >= kMostConnections) {
        connection->respond(503, "application/json",
                            describe(Refusal(503, fmt::format("the server has its {} connections already",
                                                              kMostConnections))));
        continue;
      }
      std::thread([&, connection = std::move(connection)] {
        std::ignore = without_throwing([&] { connection->serve(handle, describe); });
        --open;
      }).detach();
      ++open;
    } catch (const std::exception&) {
      // The client has gone already, or the process is out of descriptors or threads until others end.
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
  }
}

}  // namespace rushlight::serve
