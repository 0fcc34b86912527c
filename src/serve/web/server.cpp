#include "serve/web/server.h"

#include <algorithm>
#include <condition_variable>
#include <list>

#include "base/letter_case.h"
#include "base/nearest.h"
#include "base/text.h"
#include "base/throw.h"
#include "serve/web/http.h"
#include "serve/web/page_generated.h"

namespace rushlight::serve {
namespace {

using text::Dict;
using text::List;
using text::Value;

constexpr std::string_view kJson = "application/json";
constexpr std::string_view kPosts[] = {"/v1/chat/completions", "/v1/completions", "/v1/embeddings",
                                       "/v1/audio/transcriptions", "/v1/audio/translations"};
constexpr uint64_t kMostBodyBytes = 4 << 20;
/// With sound or pictures. OpenAI takes files of 25 MB.
constexpr uint64_t kMostMediaBytes = 26 << 20;

/// Lets requests generate in the order in which they came.
class Queue {
 public:
  explicit Queue(const Options& options) : options_(options) {}

  /// Runs `work` when its turn comes, unless the client has gone by then.
  void run(Exchange& exchange, const std::function<void()>& work) {
    std::unique_lock lock(mutex_);
    if (std::ssize(line_) >= options_.parallel + options_.queue)
      throw Refusal(503, fmt::format("the server is busy with {} requests, which is the most; try again soon",
                                     line_.size()));
    const auto place = line_.insert(line_.end(), &exchange);
    const auto leave = [&](void* /*exchange*/) {
      if (!lock.owns_lock()) lock.lock();
      line_.erase(place);
      moved_.notify_all();
    };
    const std::unique_ptr<void, decltype(leave)> guard(&exchange, leave);
    while (std::distance(line_.begin(), place) >= options_.parallel) {
      moved_.wait_for(lock, std::chrono::milliseconds(100));
      if (!exchange.has_client()) return;
    }
    lock.unlock();
    work();
  }

 private:
  const Options& options_;
  std::mutex mutex_;
  std::condition_variable moved_;
  std::list<const Exchange*> line_;
};

/// Its time tells nothing of where they differ.
bool is_same_secret(std::string_view given, std::string_view wanted) {
  size_t differences = given.size() ^ wanted.size();
  for (size_t i = 0; i < given.size(); ++i)
    differences |= static_cast<unsigned char>(given[i] ^ wanted[i % wanted.size()]);
  return differences == 0;
}

std::string describe(const Refusal& refusal) {
  const char* type = refusal.status == 401  ? "authentication_error"
                     : refusal.status < 500 ? "invalid_request_error"
                                            : "server_error";
  return to_json(Dict{{"error", Dict{{"message", printable(refusal.what(), true)},
                                     {"type", type},
                                     {"param", nullptr},
                                     {"code", nullptr}}}});
}

class Server {
 public:
  Server(const std::vector<Offer>& offers, const Options& options)
      : offers_(offers), options_(options), queue_(options) {}

  void handle(Exchange& exchange) try {
    check_site(exchange);
    const std::string_view path = exchange.path();
    const bool posts = std::ranges::count(kPosts, path) > 0;
    const auto* file = std::ranges::find(kPageFiles, path, &PageFile::path);
    if (file == std::end(kPageFiles)) check_key(exchange);
    if (file == std::end(kPageFiles) && !posts && path != "/v1/models" && !path.starts_with("/v1/models/"))
      throw Refusal(404, fmt::format("there is no {:.200}; there are {} and /v1/models", path, join(kPosts)));
    if (posts ? exchange.method() != "POST" : exchange.method() != "GET" && exchange.method() != "HEAD")
      throw Refusal(405, fmt::format("{:.200} takes only {}", path, posts ? "POST" : "GET"));
    if (posts) return work_on(exchange, path);
    if (file != std::end(kPageFiles)) return exchange.respond(200, file->type, std::string(file->content));
    exchange.respond(200, kJson, to_json(models(path.substr(std::string_view("/v1/models").size()))));
  } catch (const Error& error) {
    throw Refusal(error.kind() == ErrorKind::kInput || error.kind() == ErrorKind::kUnsupported ? 400 : 500,
                  error.what());
  }

 private:
  /// Any page that the user opens can send requests here, and one whose name leads to this machine can read
  /// the answers too.
  void check_site(const Exchange& exchange) const {
    const std::string host = lower_case(exchange.header("Host"));
    if (is_loopback(options_.host) && !is_loopback(host))
      throw Refusal(
          403,
          fmt::format("the Host is '{:.100}', and this server answers only to localhost and its addresses",
                      host));
    const std::string origin = lower_case(exchange.header("Origin"));
    if (!origin.empty() && origin != "http://" + host && origin != "https://" + host)
      throw Refusal(
          403,
          fmt::format("the request comes from a page of '{:.100}', and only this server's own may send any",
                      origin));
  }

  void check_key(const Exchange& exchange) const {
    constexpr std::string_view kScheme = "bearer ";
    const std::string_view given = exchange.header("Authorization");
    if (!options_.key.empty() && (lower_case(given.substr(0, kScheme.size())) != kScheme ||
                                  !is_same_secret(given.substr(kScheme.size()), options_.key)))
      throw Refusal(401, "the API key is missing or wrong; send it as 'Authorization: Bearer KEY'");
  }

  const Offer& find(std::string_view name) const {
    const auto found = std::ranges::find(offers_, name, &Offer::name);
    if (found == offers_.end()) throw Refusal(404, no_such("model", name, names_in(offers_, &Offer::name)));
    return *found;
  }

  /// Apps that were written for one of OpenAI's models can use the only one here that does the job.
  const Offer& choose(const Value& name, std::string_view ability) const {
    const auto is_able = [&](const Offer& offer) { return offer.task.can(ability); };
    const bool is_ours = std::ranges::any_of(offers_, [&](const Offer& offer) { return name == offer.name; });
    const auto count = std::ranges::count_if(offers_, is_able);
    if (count == 0) unsupported("no model of this server can {}", ability);
    return count == 1 && !is_ours ? *std::ranges::find_if(offers_, is_able) : find(name.text("model"));
  }

  /// `rest` is nothing, or a slash and a name.
  Value models(std::string_view rest) const {
    const auto entry = [](const Offer& offer) {
      return Dict{{"id", offer.name},
                  {"object", "model"},
                  {"created", 0},
                  {"owned_by", "rushlight"},
                  {"context", offer.task.can("generate") ? Value(offer.model().context()) : nullptr},
                  {"abilities", List(offer.task.abilities().begin(), offer.task.abilities().end())}};
    };
    if (rest.size() > 1) return entry(find(rest.substr(1)));
    List all;
    for (const Offer& offer : offers_) all.emplace_back(entry(offer));
    return Dict{{"object", "list"}, {"data", all}};
  }

  void work_on(Exchange& exchange, std::string_view path) {
    const Bytes body = Bytes::holding(exchange.body());
    queue_.run(exchange, [&] {
      if (path.starts_with("/v1/audio/"))
        return transcribe(exchange, read_form(exchange.header("Content-Type"), body),
                          path.ends_with("translations"));
      const Value request = text::parse_json(body.text(), "the request's body").dict("the request's body");
      if (path != "/v1/embeddings") return complete(exchange, request, path == "/v1/chat/completions");
      exchange.respond(200, kJson, embeddings_for(choose(request["model"], "embed"), request));
    });
  }

  void transcribe(Exchange& exchange, const Form& form, bool translates) const {
    Hearing hearing(choose(field_of(form, "model"), "transcribe"), form, translates);
    for (bool goes_on = true; goes_on;) {
      if (!exchange.has_client()) return;
      goes_on = hearing.next();
      if (!hearing.streams()) continue;
      for (const std::string& event : hearing.new_events()) exchange.send_event(event);
    }
    if (!hearing.streams()) exchange.respond(200, hearing.content_type(), hearing.whole());
  }

  void complete(Exchange& exchange, const Value& request, bool is_chat) const {
    const Offer& offer = choose(request["model"], "generate");
    Reply reply = start_reply(offer, request, is_chat);
    Completion completion(offer, request, is_chat);
    const bool streams = request["stream"].is_true();
    for (bool goes_on = true; goes_on;) {
      if (!exchange.has_client()) return;
      goes_on = advance(reply, offer.model());
      if (const std::optional<Value> chunk = streams ? completion.next_chunk(reply) : std::nullopt)
        exchange.send_event(to_json(*chunk));
    }
    if (!streams) return exchange.respond(200, kJson, to_json(completion.whole(reply)));
    for (const Value& chunk : completion.last_chunks(reply)) exchange.send_event(to_json(chunk));
    exchange.send_event("[DONE]");
  }

  /// To a client, a full context is a limit of length like any other.
  static bool advance(Reply& reply, const LanguageModel& model) try {
    return reply.next().has_value();
  } catch (const Error&) {
    if (reply.prompt_length() + std::ssize(reply.tokens()) < model.context()) throw;
    return false;
  }

  const std::vector<Offer>& offers_;
  const Options& options_;
  Queue queue_;
};

}  // namespace

void check_options(const Options& options) {
  if (options.key.empty() && !is_loopback(options.host))
    fail(ErrorKind::kInput,
         "others can reach {}, so the server needs an API key there; set RUSHLIGHT_API_KEY", options.host);
}

void run_server(const std::vector<Offer>& offers, const Options& options,
                const std::function<void(const std::string&)>& announce) {
  check_options(options);
  Server server(offers, options);
  const bool has_media = std::ranges::any_of(
      offers, [](const Offer& offer) { return offer.task.can("transcribe") || offer.task.reads_images(); });
  listen(
      options.host, options.port, has_media ? kMostMediaBytes : kMostBodyBytes, announce,
      [&](Exchange& exchange) { server.handle(exchange); }, describe);
}

}  // namespace rushlight::serve
