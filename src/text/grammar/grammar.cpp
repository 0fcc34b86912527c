#include "text/grammar/grammar.h"

#include <algorithm>
#include <unordered_set>

#include "base/reversed.h"
#include "base/throw.h"

namespace rushlight::text {
namespace {

using Id = Grammar::Id;

constexpr size_t kMostNodes = 1 << 20;
constexpr size_t kMostTables = 1 << 14;
constexpr int32_t kMostDepth = 1200;
constexpr int64_t kMostSearchSteps = 1 << 23;

[[noreturn]] void refuse() { unsupported("the schema, or the reply so far, is too complex to follow"); }

}  // namespace

Grammar::Grammar() {
  add({Kind::kEither, {}, false});
  add({Kind::kRepeat, {kNothing, 0, 0}, true});
  add({Kind::kComplement, {kNothing}, true, Bytes().set()});
}

Id Grammar::add(Node node) {
  std::string key(1, static_cast<char>(node.kind));
  for (const int32_t part : node.parts) key.append(reinterpret_cast<const char*>(&part), sizeof part);
  if (const auto found = ids_.find(key); found != ids_.end()) return found->second;
  if (nodes_.size() == kMostNodes || node.depth > kMostDepth) refuse();
  nodes_.push_back(std::move(node));
  table_of_.push_back(-1);
  return ids_[key] = static_cast<Id>(nodes_.size() - 1);
}

Id Grammar::byte_range(uint8_t first, uint8_t last) {
  if (first > last) return kNothing;
  return add({Kind::kBytes, {first, last}, false, Bytes().set() >> (255 - last + first) << first});
}

Id Grammar::literal(std::string_view text) {
  Id rest = kEmpty;
  for (const char byte : reversed(text)) rest = then(byte_range(byte, byte), rest);
  return rest;
}

Id Grammar::then(Id first, Id second) {
  if (first == kNothing || second == kNothing) return kNothing;
  if (first == kEmpty || second == kEmpty) return first == kEmpty ? second : first;
  const Node& a = nodes_[first];
  const Node& b = nodes_[second];
  return add({Kind::kThen,
              {first, second},
              a.has_empty && b.has_empty,
              a.has_empty ? a.firsts | b.firsts : a.firsts,
              1 + std::max(a.depth, a.has_empty ? b.depth : 0)});
}

Id Grammar::sequence(const std::vector<Id>& parts) {
  Id rest = kEmpty;
  for (const Id part : reversed(parts)) rest = then(part, rest);
  return rest;
}

Id Grammar::either(const std::vector<Id>& choices) {
  Node all{Kind::kEither, {}, false};
  for (const Id choice : choices) {
    const Node& node = nodes_[choice];
    if (choice == kAnything) return choice;
    if (node.kind == Kind::kEither) {
      all.parts.insert(all.parts.end(), node.parts.begin(), node.parts.end());
    } else {
      all.parts.push_back(choice);
    }
    all.has_empty |= node.has_empty;
    all.firsts |= node.firsts;
    all.depth = std::max(all.depth, node.depth + (node.kind == Kind::kEither ? 0 : 1));
  }
  std::ranges::sort(all.parts);
  all.parts.erase(std::unique(all.parts.begin(), all.parts.end()), all.parts.end());
  return all.parts.size() == 1 ? all.parts[0] : add(std::move(all));
}

Id Grammar::repeat(Id part, int32_t least, int32_t most) {
  if (least > most) return kNothing;
  if (has_empty(part)) least = 0;
  if (most == 0 || part == kNothing || part == kEmpty) return least == 0 ? kEmpty : kNothing;
  return add({Kind::kRepeat, {part, least, most}, least == 0, nodes_[part].firsts, nodes_[part].depth + 1});
}

Id Grammar::complement(Id language) {
  const Node& node = nodes_[language];
  if (node.kind == Kind::kComplement) return node.parts[0];
  return add({Kind::kComplement, {language}, !node.has_empty, Bytes().set(), node.depth + 1});
}

Id Grammar::intersection(Id first, Id second) {
  if (first == kNothing || second == kNothing) return kNothing;
  if (first == kAnything || second == kAnything) return first == kAnything ? second : first;
  const Node& a = nodes_[first];
  const Node& b = nodes_[second];
  return add({Kind::kBoth,
              {first, second},
              a.has_empty && b.has_empty,
              a.firsts & b.firsts,
              1 + std::max(a.depth, b.depth)});
}

Id Grammar::both(Id first, Id second) {
  const Id language = intersection(first, second);
  return has_any(language) ? language : kNothing;
}

/// An intersection may have no string though both of its sides do. A reply must not be led into one.
bool Grammar::has_any(Id start) {
  const auto verdict = [&](Id id) {
    return nodes_[id].kind != Kind::kBoth ? (id == kNothing ? -1 : 1)
           : has_empty(id)                ? 1
                                          : nodes_[id].has_any;
  };
  if (verdict(start) != 0) return verdict(start) > 0;
  // Each language on the way, and the next byte to try.
  std::vector<std::pair<Id, int>> path{{start, 0}};
  std::unordered_set<Id> seen{start};
  while (!path.empty()) {
    const auto [id, byte] = path.back();
    if (++path.back().second > 256) {
      path.pop_back();
      continue;
    }
    if (!nodes_[id].firsts[byte]) continue;
    spend();
    const Id next = derive(id, static_cast<uint8_t>(byte));
    if (verdict(next) > 0) {
      for (const auto& step : path) nodes_[step.first].has_any = 1;
      return true;
    }
    if (verdict(next) == 0 && seen.insert(next).second) path.emplace_back(next, 0);
  }
  for (const Id id : seen) nodes_[id].has_any = -1;
  return false;
}

void Grammar::spend() {
  if (++work_ > kMostSearchSteps) refuse();
}

Id Grammar::multiples_of(int32_t divisor) { return then(optional(literal("-")), multiple(divisor, 0)); }

Id Grammar::multiple(int32_t divisor, int32_t rest) {
  const Bytes digits = nodes_[byte_range('0', '9')].firsts;
  return add({Kind::kMultiple, {divisor, rest}, rest == 0, digits});
}

Id Grammar::reference() {
  // It is reached only after a byte, so its depth is added to no other.
  const Id id = add({Kind::kReference, {static_cast<Id>(nodes_.size())}, false, Bytes().set()});
  define(id, kNothing);
  return id;
}

void Grammar::define(Id reference, Id language) {
  nodes_[reference].parts = {language};
  forget_tables();
}

void Grammar::forget_tables() {
  tables_.clear();
  std::ranges::fill(table_of_, -1);
}

Id Grammar::derive(Id language, uint8_t byte) {
  // Adding nodes moves them.
  const auto part = [&](size_t index) { return nodes_[language].parts[index]; };
  switch (nodes_[language].kind) {
    case Kind::kBytes: return kEmpty;
    case Kind::kThen: {
      const Id within = then(after(part(0), byte), part(1));
      return has_empty(part(0)) ? either({within, after(part(1), byte)}) : within;
    }
    case Kind::kEither: {
      std::vector<Id> rests;
      rests.reserve(nodes_[language].parts.size());
      for (size_t i = 0; i < nodes_[language].parts.size(); ++i) rests.push_back(after(part(i), byte));
      return either(rests);
    }
    case Kind::kRepeat: {
      const Id rest =
          repeat(part(0), std::max(part(1) - 1, 0), part(2) == kUnbounded ? kUnbounded : part(2) - 1);
      return then(after(part(0), byte), rest);
    }
    case Kind::kBoth: {
      const Id first = after(part(0), byte);
      return first == kNothing ? first : intersection(first, after(part(1), byte));
    }
    case Kind::kComplement: return complement(after(part(0), byte));
    case Kind::kMultiple:
      return multiple(part(0), static_cast<int32_t>((int64_t{part(1)} * 10 + byte - '0') % part(0)));
    default: return after(part(0), byte);
  }
}

Id Grammar::work_out(Id language, uint8_t byte) {
  Id rest = nodes_[language].firsts[byte] ? derive(language, byte) : kNothing;
  if (!has_any(rest)) rest = kNothing;
  // A long list of choices would give each of them a table, only to say no.
  if (nodes_[language].firsts.count() == 1 && table_of_[language] < 0 && rest == kNothing) return rest;
  if (table_of_[language] < 0) {
    if (tables_.size() == kMostTables) forget_tables();
    table_of_[language] = static_cast<int32_t>(tables_.size());
    tables_.emplace_back().fill(-1);
  }
  return tables_[table_of_[language]][byte] = rest;
}

Id Grammar::after(Id language, std::string_view text) {
  // The limit on searching is for each token.
  work_ = 0;
  for (const char byte : text) language = after(language, static_cast<uint8_t>(byte));
  return language;
}

}  // namespace rushlight::text
