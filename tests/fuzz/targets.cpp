// libFuzzer's targets, of which FUZZ_TARGET chooses one. Any failure but a `rushlight::Error` is a finding.

#include "fuzz/targets.h"

#include <sys/mman.h>
#include <unistd.h>

#include <fstream>

#include "backends/vulkan/compile/spirv.h"
#include "backends/vulkan/run/tasks.h"
#include "base/dtype.h"
#include "base/throw.h"
#include "debug/inspect.h"
#include "debug/sketch.h"
#include "io/archives/npz.h"
#include "io/archives/zip.h"
#include "os/files.h"
#include "os/heap.h"
#include "process/tools.h"
#include "rushlight/compiler.h"

namespace rushlight {

Bytes bytes_of(std::string_view content) { return os::aligned(Bytes::holding(std::string(content))); }

std::string file_with(std::string_view content) {
  static const int kDescriptor = memfd_create("input", 0);
  if (ftruncate(kDescriptor, 0) != 0 || pwrite(kDescriptor, content.data(), content.size(), 0) < 0)
    std::abort();
  return fmt::format("/proc/self/fd/{}", kDescriptor);
}

void attempt(FunctionRef<void()> use) try { use(); } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
} catch (const std::bad_alloc&) {                                            // NOLINT(bugprone-empty-catch)
}

namespace {

constexpr size_t kLargestAllocation = 32 << 20;

/// Every element is 0 or 1, and sizes that vary are `size`.
void run_with(Method& method, int64_t size) {
  io::Arrays inputs;
  for (Port port : method.signature().inputs) {
    std::ranges::replace(port.shape, -1, size);
    if (!is_valid_shape(port.shape) ||
        Tensor::contiguous(nullptr, port.dtype, port.shape).byte_count() > kModelBytes)
      return;
    const Tensor& x = inputs.emplace_back(io::new_array("", port.dtype, port.shape)).tensor;
    for (size_t i = 0; i < x.byte_count(); ++i)
      x.as<char>()[i] = static_cast<char>(i % (3 * size_of(x.dtype)) == 0);
  }
  method.run(io::tensors_of(inputs));
}

void load_and_run(const Program& program) {
  Model model(program, {.threads = 1, .loop_budget = 8, .memory_limit = kModelBytes});
  for (const Signature& method : program.methods()) {
    for (const int64_t size : {2, 5}) attempt([&] { run_with(model.method(method.name), size); });
  }
  model.check();
}

void fuzz_plan(std::string_view content) {
  const Program program(bytes_of(content));
  const plan::Plan& plan = program.contents().container.plan(0);
  attempt([&] { load_and_run(program); });
  use_language_model(program);
  debug::summarize(program);
  debug::draw_arena(plan);
  as_svg(debug::Sketch(program, 0, {}));
}

void fuzz_executorch(std::string_view content) {
  std::vector<debug::Payload> payloads;
  attempt([&] { debug::describe_executorchs(bytes_of(content), {}, payloads); });
  load_and_run(compile(file_with(content)));
}

/// The input is the archive's names and contents between marks, so that a mutation may change a length.
void fuzz_pt2(std::string_view content) {
  std::vector<io::ZipEntry> entries;
  for (const std::string_view entry : split(content, kMark)) {
    const size_t end = std::min(entry.find('\n'), entry.size() - 1);
    entries.push_back(
        {std::string(entry.substr(0, std::min<size_t>(end, 99))), bytes_of(entry.substr(end + 1))});
  }
  const std::string archive = io::write_zip(entries);
  attempt([&] { debug::describe_exported(bytes_of(archive)); });
  load_and_run(compile(file_with(archive)));
}

/// The input is a program, ours or ExecuTorch's, a mark, and its `.ptd` file.
void fuzz_data(std::string_view content) {
  static const process::Workspace kFolder;
  const auto parts = split(content, kMark);
  if (parts.empty()) return;
  const std::filesystem::path data = kFolder / "weights.ptd";
  std::ofstream(data, std::ios::binary) << parts.back();
  const Program program = open_program(file_with(parts.front()), {data});
  attempt([&] { load_and_run(program); });
  program.save(kFolder / "model.pte", data);
}

void fuzz_arrays(std::string_view content) {
  for (const io::Array& array : io::read_arrays(file_with(content))) io::write_npy(array.tensor);
}

void fuzz_spirv(std::string_view content) {
  attempt([&] { vulkan::read_shaders(bytes_of(content).span).check(); });
  vulkan::Spirv shader(content);
  attempt([&] { shader.specialize(0, 3); });
  shader.reflect("main");
}

/// All that happens to a partition before the driver sees it.
void fuzz_gpu(std::string_view content) {
  const Bytes bytes = bytes_of(content);
  format::Container payload;
  throw_if_failed(payload.open(bytes.span));
  if (payload.method_count() == 0) return;
  for (const int64_t size : {0, 5}) {
    attempt([&] {
      vulkan::Tasks tasks(payload, std::vector<int64_t>(payload.plan(0).symbols()->size(), size),
                          [](const vulkan::Task& form) { return form.is_large ? "it is large" : ""; });
      tasks.plan_arena(kAlignment,
                       [](const vulkan::Place& place) { return place.region != plan::Region::Constant; });
    });
  }
}

auto* chosen_target() {
  Targets targets{{"plan", fuzz_plan}, {"executorch", fuzz_executorch}, {"pt2", fuzz_pt2},
                  {"data", fuzz_data}, {"arrays", fuzz_arrays},         {"spirv", fuzz_spirv},
                  {"gpu", fuzz_gpu}};
  targets.merge(text_targets());
  targets.merge(task_targets());
  const char* name = std::getenv("FUZZ_TARGET");  // NOLINT(concurrency-mt-unsafe)
  return targets.at(name != nullptr ? name : "");
}

}  // namespace
}  // namespace rushlight

// The machine is a small one, so that a claim of much memory meets the path that refuses it.
// NOLINTBEGIN(misc-new-delete-overloads)
void* operator new(size_t bytes) {
  return bytes <= rushlight::kLargestAllocation ? std::malloc(bytes) : throw std::bad_alloc();
}
void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return bytes <= rushlight::kLargestAllocation ? std::malloc(bytes) : nullptr;
}
void* operator new(size_t bytes, std::align_val_t alignment, const std::nothrow_t& /*tag*/) noexcept {
  void* data = nullptr;
  const bool fits = bytes <= rushlight::kLargestAllocation;
  return fits && posix_memalign(&data, static_cast<size_t>(alignment), bytes) == 0 ? data : nullptr;
}

extern "C" [[gnu::visibility("default")]] const char* __asan_default_options() {  // NOLINT
  return "alloc_dealloc_mismatch=0:new_delete_type_mismatch=0";
}
// NOLINTEND(misc-new-delete-overloads)

/// libsndfile 1.2.0 does not free these if an Ogg file's header is damaged.
extern "C" [[gnu::visibility("default")]] const char* __lsan_default_suppressions() {  // NOLINT
  return "leak:libvorbis.so";
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  static auto* const kTarget = rushlight::chosen_target();
  rushlight::attempt([&] { kTarget({data, size}); });
  return 0;
}
