// Compiles for an accelerator that has RoPE and KV caches, but declines all that it is shown.
//
// Usage: declining_backend MODEL.pt2 OUT.pte DUMP_FOLDER [KEEP_ON_CPU ...]

#include <rushlight/experimental.h>

namespace {

using namespace rushlight;  // NOLINT(google-build-using-namespace)

class Declining final : public experimental::Backend {
 public:
  std::string_view delegate() const override { return "declining"; }
  bool has_rope_and_kv_cache() const override { return true; }
  void check(const ir::Graph& group) const override {
    fmt::print("{}", text_of(group));
    unsupported("it takes nothing");
  }
  experimental::Payload compile(const ir::Graph& /*partition*/,
                                const experimental::Dump& /*dump*/) const override {
    unsupported("it takes nothing");
  }
};

}  // namespace

int main(int count, char** words) try {
  CompileOptions options{.targets = {{.name = "declining", .backend = std::make_shared<Declining>()}}};
  options.dump = words[3];
  options.keep_on_cpu.assign(words + 4, words + count);
  compile(words[1], options).save(words[2]);
  return 0;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
