#pragma once

#include <map>
#include <optional>
#include <string>

#include "ir/list.h"
#include "rushlight/tensor.h"

namespace rushlight::compiler {

/// The options that the user gave a target. It remembers which were asked for, to refuse the others.
class Options {
 public:
  Options(std::string target, std::map<std::string, std::string> given)
      : target_(std::move(target)), given_(std::move(given)) {}

  std::optional<std::string> text(const std::string& name);
  /// At least 1.
  std::optional<int64_t> count(const std::string& name);
  bool flag(const std::string& name);
  /// All whose names start so, by the rest of their names.
  std::map<std::string, std::string> with_prefix(const std::string& prefix);

  void refuse_others() const;

 private:
  std::string target_;
  std::map<std::string, std::string> given_;
  ir::List<std::string> known_;
};

// These throw if the name is not one that the option takes.
DType precision_type(std::string_view name);
DType cache_type(std::string_view name);

}  // namespace rushlight::compiler
