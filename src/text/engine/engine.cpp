#include "text/engine/engine.h"

#include <chrono>
#include <cmath>
#include <utility>

#include "base/throw.h"
#include "os/platform.h"

namespace rushlight::text {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kMostShares = 16;
constexpr int64_t kMostGuesses = 15;

bool is_decoding(const Job& job) {
  return job.counts[0] > 0 && job.cache.size() + 1 == std::ssize(job.sequence);
}

double weight_bytes(const Decoder& decoder) {
  return static_cast<double>(decoder.model().program.contents().weights.size());
}

/// The models of one family may differ in their special tokens, which a draft then only guesses wrongly.
bool are_alike(const Tokenizer& own, const Tokenizer& other) {
  int32_t same = 0;
  for (int32_t token = 0; token < std::min(own.size(), other.size()); ++token)
    same += own.bytes_of(token, false) == other.bytes_of(token, false) ? 1 : 0;
  return same >= own.size() - own.size() / 20;
}

}  // namespace

Engine::Engine(Program program, const ModelOptions& options, std::optional<Program> draft)
    : decoder_(std::move(program), options) {
  if (!draft) return;
  const language::Language& own = decoder_.language();
  const language::Language& other =
      draft_.emplace(*std::move(draft), options, &decoder_.model().pool).language();
  if (!are_alike(Tokenizer(*own.tokenizer()), Tokenizer(*other.tokenizer())))
    fail(ErrorKind::kInput,
         "the draft model has another vocabulary; choose a smaller model of the same family");
  if (!own.is_batched() || !other.is_batched())
    unsupported(
        "a model and its draft must both be able to decode in batches, and the {} cannot, since its cache is "
        "not in pages; see docs/language-models.md",
        own.is_batched() ? "draft" : "model");
}

void Engine::submit(const std::shared_ptr<Job>& job) {
  job->cache = decoder_.layout().empty(job->adapter ? job->adapter->checksum() : 0);
  job->cache.sources = std::move(job->sources);
  const std::lock_guard lock(mutex_);
  std::erase_if(submitted_, [](const auto& each) { return each->is_cancelled.load(); });
  submitted_.push_back(job);
}

void Engine::offer(std::shared_ptr<const Cache> cache) {
  const std::lock_guard lock(mutex_);
  std::erase_if(offered_, [](const auto& each) { return each.use_count() == 1; });
  offered_.push_back(std::move(cache));
}

bool Engine::take_turn(FunctionRef<bool()> is_needed, FunctionRef<void()> work) {
  std::unique_lock lock(mutex_);
  if (!is_needed()) return true;
  if (runner_ != std::thread::id()) {
    if (runner_forks_ != os::fork_count())
      fail(ErrorKind::kFailure, "the model was running when this process was forked; load it again");
    if (runner_ == std::this_thread::get_id())
      fail(ErrorKind::kInput, "the model was called from within its own run, such as by a signal handler");
    const uint32_t turn = turns_;
    lock.unlock();
    turns_.wait(turn);
    return false;
  }
  runner_ = std::this_thread::get_id();
  runner_forks_ = os::fork_count();
  lock.unlock();
  const auto end_turn = [&] {
    lock.lock();
    runner_ = {};
    ++turns_;
    lock.unlock();
    turns_.notify_all();
  };
  try {
    work();
  } catch (...) {
    end_turn();
    throw;
  }
  end_turn();
  return true;
}

std::optional<Piece> Engine::next(Job& job) {
  take_turn([&] { return job.is_awaited = job.pieces.empty(); }, [&] { step(); });
  const std::lock_guard lock(mutex_);
  if (job.pieces.empty()) return std::nullopt;
  Piece piece = std::move(job.pieces.front());
  job.pieces.pop_front();
  return piece;
}

std::shared_ptr<const Cache> Engine::cache_of(Job& job) {
  while (!take_turn([&] { return job.is_cancelled && !job.kept; }, [&] { gather(); })) {
  }
  const std::lock_guard lock(mutex_);
  return job.kept;
}

void Engine::with_decoder(FunctionRef<void(Decoder&)> work) {
  while (!take_turn([] { return true; }, [&] { work(decoder_); })) {
  }
}

void Engine::gather() {
  std::unique_lock lock(mutex_);
  for (std::shared_ptr<Job>& job : std::exchange(submitted_, {})) jobs_.push_back(std::move(job));
  const auto offered = std::exchange(offered_, {});
  lock.unlock();
  for (const std::shared_ptr<const Cache>& cache : offered) decoder_.remember(cache);
  for (const std::shared_ptr<Job>& job : Jobs(jobs_)) {
    if (job->is_cancelled) retire(*job);
  }
}

void Engine::retire(Job& job) {
  job.drafter.finish(draft_ ? &*draft_ : nullptr);
  // Nothing goes on from an encoder-decoder's reply, so its pages serve the next.
  if (decoder_.language().source_length() > 0) decoder_.layout().cut(job.cache, 0);
  const auto cache = std::make_shared<const Cache>(std::exchange(job.cache, {}));
  decoder_.remember(cache);
  {
    const std::lock_guard lock(mutex_);
    job.kept = cache;
  }
  std::erase_if(jobs_, [&](const auto& each) { return each.get() == &job; });
}

std::vector<Engine::Share> Engine::choose_shares() {
  // Those that someone waits for take turns. The others come along, oldest first, so few of them have caches.
  std::vector<Job*> order;
  for (const std::shared_ptr<Job>& job : jobs_) order.push_back(job.get());
  {
    const std::lock_guard lock(mutex_);
    std::ranges::stable_sort(order, {},
                             [](const Job* job) { return job->is_awaited ? job->last_run : kInt64Max; });
  }
  if (order.empty()) return {};
  const Job& first = *order[0];
  const int64_t chunk = decoder_.language().chunk();
  const size_t most = decoder_.language().is_batched() && !first.runs_alone
                          ? std::min<size_t>(kMostShares, chunk / 2 + 1)
                          : 1;
  std::vector<Share> shares;
  // One prompt is read at a time, so that the next can share what it starts with.
  Job* reader = nullptr;
  for (Job* job : order) {
    if (shares.size() + (reader != nullptr ? 1 : 0) == most) break;
    if (job->cache.adapter != first.cache.adapter || (job != &first && job->runs_alone)) continue;
    if (is_decoding(*job)) {
      shares.push_back({job, {job->sequence.back()}, 1});
    } else if (reader == nullptr) {
      reader = job;
    }
  }
  if (reader == nullptr) return shares;
  std::vector<const Cache*> others;
  for (const Job* job : order) {
    if (job != reader) others.push_back(&job->cache);
  }
  decoder_.reuse(reader->cache, reader->sequence, others);
  const std::span<const int32_t> lacking = std::span(reader->sequence).subspan(reader->cache.size());
  const int64_t count = decoder_.chunk_length(reader->cache, std::ssize(lacking), chunk - std::ssize(shares));
  shares.push_back(
      {reader, {lacking.begin(), lacking.begin() + count}, count == std::ssize(lacking) ? 1 : 0});
  return shares;
}

void Engine::add_guesses(std::vector<Share>& shares) {
  const language::Language& language = decoder_.language();
  if (!language.is_batched() ||
      !std::ranges::all_of(shares, [](const Share& share) { return is_decoding(*share.job); }))
    return;
  // The more replies share a run, the less each of its tokens costs, and so the less a right guess saves.
  const auto replies = static_cast<double>(shares.size());
  const double row_cost = row_cost_.share();
  const double token_cost = (1 + row_cost * (replies - 1)) / replies;
  int64_t room = std::min(steps::kMostWantedRows, language.chunk()) - std::ssize(shares);
  for (Share& share : shares) {
    Job& job = *share.job;
    if (!job.speculates || job.runs_alone) continue;
    const int64_t most = std::min({room, kMostGuesses, job.writer->tokens_left() - 1,
                                   language.context() - std::ssize(job.sequence) - 1});
    Tokens guesses;
    // A draft model that fails only makes no guess.
    std::ignore = without_throwing([&] {
      guesses = job.drafter.draft(
          job.sequence, most, row_cost / token_cost, draft_ ? &*draft_ : nullptr,
          draft_ ? weight_bytes(*draft_) / std::max(weight_bytes(decoder_), 1.0) / token_cost : 0);
    });
    share.tokens.insert(share.tokens.end(), guesses.begin(), guesses.end());
    share.wanted += std::ssize(guesses);
    room -= std::ssize(guesses);
  }
}

void Engine::step() {
  gather();
  std::vector<Share> shares = choose_shares();
  if (shares.empty()) return;
  ++runs_;
  try {
    run(shares);
  } catch (const Error&) {
    throw_if_interrupted();
    const bool may_be_others = shares.size() > 1 || shares[0].wanted > 1;
    for (Share& share : shares) share.job->runs_alone = may_be_others;
    // It may have been short of memory.
    if (may_be_others || decoder_.forget_recent()) return;
    shares[0].pieces.push_back({.error = std::current_exception()});
  }
  // A job leaves before its last piece can be read, since its reader may submit it again.
  const Jobs held = jobs_;
  for (const Share& share : shares) {
    share.job->last_run = runs_;
    if (share.pieces.back().is_last()) retire(*share.job);
  }
  const std::lock_guard lock(mutex_);
  for (Share& share : shares) {
    share.job->is_awaited = false;
    std::ranges::move(share.pieces, std::back_inserter(share.job->pieces));
  }
}

void Engine::run(std::vector<Share>& shares) {
  const Clock::time_point start = Clock::now();
  add_guesses(shares);
  std::vector<Decoder::Work> works;
  works.reserve(shares.size());
  for (const Share& share : shares) works.push_back({&share.job->cache, share.tokens, share.wanted});
  const Clock::time_point drafted = Clock::now();
  std::span<float> logits = decoder_.run(works, shares[0].job->adapter.get());
  if (std::ranges::all_of(shares,
                          [](const Share& share) { return std::ssize(share.tokens) == share.wanted; }))
    row_cost_.add(std::ssize(logits) / decoder_.logit_count(),
                  std::chrono::duration<double>(Clock::now() - drafted).count());
  for (Share& share : shares) {
    Job& job = *share.job;
    const size_t phase = job.writer && job.writer->has_written() ? 1 : 0;
    const size_t earlier = job.sequence.size();
    job.runs_alone = false;
    use_logits(share, logits.first(share.wanted * decoder_.logit_count()));
    logits = logits.subspan(share.wanted * decoder_.logit_count());
    job.counts[phase] +=
        phase == 0 ? std::ssize(share.tokens)
                   : std::max<int64_t>(std::ssize(job.sequence) - earlier, share.wanted > 0 ? 1 : 0);
    job.seconds[phase] += std::chrono::duration<double>(Clock::now() - start).count();
    const auto rate = [&](size_t each) {
      return job.seconds[each] > 0 ? static_cast<double>(job.counts[each]) / job.seconds[each] : 0;
    };
    for (Piece& piece : share.pieces) piece.speed = {job.counts[0], rate(0), rate(1)};
  }
}

void Engine::use_logits(Share& share, std::span<float> logits) {
  Job& job = *share.job;
  const int64_t count = decoder_.logit_count();
  // The cache has run ahead by the guesses, and keeps those that turn out right.
  int64_t length = job.cache.size() - std::max<int64_t>(share.wanted - 1, 0);
  // A mask does not hide a NaN, so it would pass into the prompts that reused this cache.
  const bool has_nan = !logits.empty() && std::isnan(logits[0]);
  if (share.wanted == 0) share.pieces.emplace_back();
  for (int64_t row = 0; row < share.wanted; ++row, ++length) {
    const std::span<float> own = logits.subspan(row * count, count);
    Piece& piece = share.pieces.emplace_back();
    try {
      if (job.writer) {
        piece = job.writer->write(own, job.sequence);
      } else {
        job.logits.assign(own.begin(), own.end());
        piece.end = Reply::End::kMaxTokens;
      }
    } catch (const Error&) {
      piece.error = std::current_exception();
    }
    if (piece.token >= 0) {
      if (job.speculates) job.drafter.observe(job.sequence, piece.token);
      job.sequence.push_back(piece.token);
    }
    piece.is_out_of_room = !piece.is_last() && std::ssize(job.sequence) >= decoder_.language().context();
    if (piece.is_last() || row + 1 == share.wanted || piece.token != share.tokens[row + 1]) break;
  }
  decoder_.layout().cut(job.cache, has_nan ? 0 : length);
}

}  // namespace rushlight::text
