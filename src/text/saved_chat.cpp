// A saved chat is a `SavedChat`, and then the bytes of its cache if it has one.

#include "base/fingerprint.h"
#include "base/paths.h"
#include "base/throw.h"
#include "format/identify.h"
#include "host/checksum.h"
#include "os/files.h"
#include "text/conversation.h"

namespace rushlight {
namespace {

using flatbuffers::FlatBufferBuilder;
using flatbuffers::Offset;
using text::view_of;

constexpr const char* kChatIdentifier = "RLch";

std::filesystem::path resolved(const std::filesystem::path& path) {
  std::error_code reported_when_opened;
  return weakly_canonical(absolute(path, reported_when_opened), reported_when_opened);
}

uint64_t checksum_of(std::string_view bytes) { return host::checksum_of(std::as_bytes(std::span(bytes))); }

/// A cache from any other maker would give other bits than reading the chat again.
uint64_t maker_of(const Model::Instance& model) {
  const Program::Contents& contents = model.program.contents();
  const uint64_t weights = contents.container.plan(0).weights_checksum();
  Fingerprint print;
  print.add(weights != 0 ? weights : host::checksum_of(contents.weights.span));
  print.add(contents.container.plan_bytes(0));
  for (const std::string_view name : {model.isa.name, std::string_view(RUSHLIGHT_VERSION)})
    print.add(std::as_bytes(std::span(name)));
  return print.value();
}

Offset<language::Turn> write_turn(FlatBufferBuilder& builder, const text::Conversation::Turn& turn) {
  const text::Generated& reply = *turn.reply;
  std::vector<Offset<language::ToolCall>> calls;
  calls.reserve(reply.tool_calls.size());
  for (const ToolCall& call : reply.tool_calls)
    calls.push_back(
        language::CreateToolCallDirect(builder, call.id.c_str(), call.name.c_str(), call.arguments.c_str()));
  const auto message = builder.CreateString(turn.message);
  const auto said = builder.CreateString(reply.text);
  const auto tokens = builder.CreateVector(reply.tokens);
  const auto reasoning = builder.CreateString(reply.reasoning);
  return language::CreateTurn(builder, message, said, tokens, turn.is_json, reasoning,
                              builder.CreateVector(calls));
}

text::Conversation::Turn read_turn(const language::Turn& turn) {
  const auto checked = [](const flatbuffers::String* text) {
    if (text != nullptr) text::expect_utf8(view_of(text), "a turn of the saved chat");
    return text != nullptr ? text->str() : "";
  };
  auto reply = std::make_shared<text::Generated>(text::Generated{
      checked(turn.reply()), checked(turn.reasoning()), {}, {turn.tokens()->begin(), turn.tokens()->end()}});
  for (uint32_t i = 0; i < format::length_of(turn.tool_calls()); ++i) {
    const language::ToolCall& call = *turn.tool_calls()->Get(i);
    reply->tool_calls.push_back({checked(call.id()), checked(call.name()), checked(call.arguments())});
  }
  return {checked(turn.message()), turn.is_json(), std::move(reply)};
}

/// Null unless it is whole, and of this model. The chat is then read again, so nothing is lost.
std::shared_ptr<const text::Cache> read_cache(const language::SavedCache* saved, std::string_view file,
                                              const text::Decoder& decoder) {
  if (saved == nullptr || !decoder.language().is_batched() || decoder.language().source_length() > 0 ||
      saved->bytes() > file.size() || saved->tokens()->size() > decoder.language().context() ||
      saved->maker() != maker_of(decoder.model()))
    return nullptr;
  const std::string_view bytes = file.substr(file.size() - saved->bytes());
  text::Cache cache = decoder.layout().empty(saved->adapter());
  cache.tokens.assign(saved->tokens()->begin(), saved->tokens()->end());
  for (uint32_t i = 0; i < std::min<size_t>(saved->checkpoints()->size(), cache.checkpoints.size()); ++i)
    cache.checkpoints[i] = std::max(saved->checkpoints()->Get(i), 0);
  if (saved->checksum() != checksum_of(bytes) + Fingerprint::of(std::as_bytes(std::span(cache.tokens))) ||
      !decoder.layout().restore(cache, bytes))
    return nullptr;
  return std::make_shared<text::Cache>(std::move(cache));
}

}  // namespace

void Chat::save(const std::filesystem::path& path, bool cache) const {
  text::Conversation& chat = *conversation_;
  const text::Decoder& decoder = chat.loaded->engine.decoder();
  if (cache && !decoder.language().is_batched())
    unsupported(
        "this model's cache is not in pages, so it cannot be saved; save the chat without it, and see "
        "docs/language-models.md for which models have pages");
  FlatBufferBuilder builder;
  std::vector<Offset<language::Turn>> turns;
  turns.reserve(chat.turns.size());
  for (const text::Conversation::Turn& turn : chat.turns) turns.push_back(write_turn(builder, turn));
  std::string content;
  Offset<language::SavedCache> saved;
  if (cache && chat.latest_cache()) {
    text::Cache own = *chat.cache;
    content = decoder.layout().save(own);
    const std::vector<int32_t> checkpoints(own.checkpoints.begin(), own.checkpoints.end());
    saved = language::CreateSavedCacheDirect(
        builder, maker_of(decoder.model()), own.adapter, &own.tokens, &checkpoints, content.size(),
        checksum_of(content) + Fingerprint::of(std::as_bytes(std::span(own.tokens))));
  }
  const auto prompt = system() ? builder.CreateString(*system()) : 0;
  builder.Finish(CreateSavedChat(builder, prompt, builder.CreateVector(turns), chat.dropped, saved),
                 kChatIdentifier);
  content.insert(0, reinterpret_cast<const char*>(builder.GetBufferPointer()), builder.GetSize());
  os::while_locked(path, [&] {
    std::error_code absent;
    Bytes old = is_regular_file(path, absent) ? os::map_file(path) : Bytes{};
    if (format::identify(old.text()).kind == format::FileKind::kPte)
      fail(ErrorKind::kInput, "{} is a model; name another file for the chat", to_utf8(path));
    if (resolved(path) == chat.file && old.size() > 0 && checksum_of(old.text()) != chat.filed)
      fail(ErrorKind::kFailure,
           "{} has changed since this chat last restored or saved it, and saving would lose that; restore it "
           "first, or name another file",
           to_utf8(path));
    // Windows would not replace it while it is mapped.
    old = {};
    os::write_file(path, content);
  });
  chat.file = resolved(path);
  chat.filed = checksum_of(content);
}

void Chat::restore(const std::filesystem::path& path) {
  const Bytes file = os::aligned(os::map_file(path));
  const size_t size = std::min<size_t>(file.size(), FLATBUFFERS_MAX_BUFFER_SIZE - 1);
  if (!flatbuffers::Verifier(reinterpret_cast<const uint8_t*>(file.data()), size)
           .VerifyBuffer<language::SavedChat>(kChatIdentifier))
    malformed("{} is not a saved chat, or it is damaged", to_utf8(path));
  const language::SavedChat& saved = *flatbuffers::GetRoot<language::SavedChat>(file.data());
  text::Conversation chat{conversation_->loaded, {std::nullopt, conversation_->options.drop_oldest}};
  if (saved.system() != nullptr) chat.options.system = saved.system()->str();
  chat.check_system();
  for (const language::Turn* turn : *saved.turns()) chat.turns.push_back(read_turn(*turn));
  chat.dropped = std::min<size_t>(saved.dropped(), chat.turns.size());
  chat.cache = read_cache(saved.cache(), file.text(), chat.loaded->engine.decoder());
  if (chat.cache) chat.loaded->engine.offer(chat.cache);
  chat.file = resolved(path);
  chat.filed = checksum_of(file.text());
  if (conversation_->job) conversation_->job->is_cancelled = true;
  *conversation_ = std::move(chat);
}

}  // namespace rushlight
