#include "backends/qnn/run/libraries.h"

#include <dlfcn.h>

#include <algorithm>

#include "base/text.h"
#include "base/throw.h"
#include "process/tools.h"

namespace rushlight::qnn {
namespace {

namespace fs = std::filesystem;

constexpr uint32_t kApiVersion = 24;
constexpr const char* kProvider = "QNNExecutionProvider";

/// Places in the table of functions of ONNX Runtime's C interface, which only ever grows.
enum Function : uint16_t {
  kGetErrorMessage = 2,
  kCreateEnv = 3,
  kDisableTelemetryEvents = 6,
  kCreateFromArray = 8,
  kRun = 9,
  kCreateOptions = 10,
  kSetIntraOpNumThreads = 24,
  kCreateTensor = 48,
  kGetTensorMutableData = 51,
  kCreateMemoryInfo = 68,
  kGetDefaultAllocator = 78,
  kReleaseStatus = 93,
  kReleaseMemoryInfo = 94,
  kReleaseGraph = 95,
  kReleaseValue = 96,
  kReleaseOptions = 100,
  kAddConfigEntry = 130,
  kCreateAllocator = 131,
  kReleaseAllocator = 132,
  kRegisterProviderLibrary = 301,
  kGetDevices = 303,
  kAppendProvider = 304,
  kProviderName = 312,
};

struct Paths {
  fs::path runtime;
  fs::path plug_in;
  fs::path htp;
};

Paths find_paths() {
  const char* given = std::getenv("RUSHLIGHT_QNN");  // NOLINT(concurrency-mt-unsafe)
  // ONNX Runtime's package has this program, which leads to the packages.
  const fs::path theirs = given != nullptr
                              ? fs::absolute(given)
                              : process::Tool{"onnxruntime_test", "qnn"}.find_in_package("onnxruntime_qnn");
  Paths paths{{}, theirs / "libonnxruntime_providers_qnn.so", theirs / "libQnnHtp.so"};
  std::error_code absent;
  for (const fs::directory_entry& file :
       fs::directory_iterator(given != nullptr ? theirs : theirs / "../onnxruntime/capi", absent)) {
    if (file.path().filename().string().starts_with("libonnxruntime.so")) paths.runtime = file;
  }
  std::vector<std::string> missing;
  if (paths.runtime.empty()) missing.emplace_back("libonnxruntime.so");
  for (const fs::path& file : {paths.plug_in, paths.htp}) {
    if (!fs::exists(file, absent)) missing.push_back(file.filename());
  }
  if (!missing.empty())
    unsupported("{} lacks {}; for a workstation, run: pip install 'rushlight[qnn]'",
                given != nullptr ? "RUSHLIGHT_QNN" : "this Python", join(missing));
  return paths;
}

/// The HTP loads its own half of the libraries from these folders. The plug-in names ours only if none is
/// named.
void add_to_dsp_path(const std::string& folder) {
  // NOLINTBEGIN(concurrency-mt-unsafe)
  const char* known = std::getenv("ADSP_LIBRARY_PATH");
  if (known != nullptr && std::ranges::count(split(known, ";"), folder) == 0)
    setenv("ADSP_LIBRARY_PATH", (folder + ";" + known).c_str(), 1);
  // NOLINTEND(concurrency-mt-unsafe)
}

/// It stays for the life of the process.
class Runtime {
 public:
  static const Runtime& get() {
    static const Runtime kRuntime;
    return kRuntime;
  }

  template <class Result = void*, class... Arguments>
  Result call(Function function, Arguments... arguments) const {
    return reinterpret_cast<Result (*)(Arguments...)>(table_[function])(arguments...);
  }

  /// For a function that gives a status.
  template <class... Arguments>
  void check(Function function, Arguments... arguments) const {
    if (const std::shared_ptr<void> status = own(call(function, arguments...), kReleaseStatus))
      fail(ErrorKind::kFailure, "{}", call<const char*>(kGetErrorMessage, status.get()));
  }

  /// For one that makes an object, which is its last argument.
  template <class... Arguments>
  std::shared_ptr<void> make(Function function, Function release, Arguments... arguments) const {
    void* made = nullptr;
    check(function, arguments..., &made);
    return own(made, release);
  }

  Paths paths = find_paths();
  void* environment = nullptr;
  void* device = nullptr;

 private:
  Runtime() {
    // It reads this as it loads, and has no other way to be told before it starts reporting.
    setenv("ORT_DISABLE_TELEMETRY", "1", 1);  // NOLINT(concurrency-mt-unsafe)
    add_to_dsp_path(paths.htp.parent_path());
    void* library = dlopen(paths.runtime.c_str(), RTLD_NOW | RTLD_LOCAL);
    void* entry = library != nullptr ? dlsym(library, "OrtGetApiBase") : nullptr;
    if (entry == nullptr)
      unsupported("cannot load ONNX Runtime: {}", dlerror());  // NOLINT(concurrency-mt-unsafe)
    struct Base {
      void* const* (*table_of)(uint32_t version);
    };
    table_ = reinterpret_cast<const Base* (*)()>(entry)()->table_of(kApiVersion);
    if (table_ == nullptr)
      unsupported("ONNX Runtime is older than 1.{}; run: pip install -U 'rushlight[qnn]'", kApiVersion);
    constexpr int kOnlyErrors = 3;
    check(kCreateEnv, kOnlyErrors, "rushlight", &environment);
    check(kDisableTelemetryEvents, environment);
    check(kRegisterProviderLibrary, environment, kProvider, paths.plug_in.c_str());
    void* const* devices = nullptr;
    size_t count = 0;
    check(kGetDevices, environment, &devices, &count);
    for (void* each : std::span(devices, count)) {
      if (device == nullptr && call<const char*>(kProviderName, each) == std::string_view(kProvider))
        device = each;
    }
    if (device == nullptr) unsupported("Qualcomm's plug-in finds no HTP on this machine");
  }

  std::shared_ptr<void> own(void* object, Function release) const {
    if (object == nullptr) return {};
    return {object, [this, release](void* owned) { call<void>(release, owned); }};
  }

  void* const* table_ = nullptr;
};

}  // namespace

void find_libraries() { find_paths(); }

std::vector<std::string> absent_libraries(const Settings& settings, bool compiles) {
  const fs::path& htp = Runtime::get().paths.htp;
  if (dlopen(htp.c_str(), RTLD_LAZY | RTLD_LOCAL) == nullptr)
    unsupported("cannot load libQnnHtp.so: {}", dlerror());  // NOLINT(concurrency-mt-unsafe)
  std::vector<std::string> names{"libQnnSystem.so"};
  if (!kIsEmulated) {
    names.emplace_back("libcdsprpc.so");
    if (compiles) names.emplace_back("libQnnHtpPrepare.so");
    // A context of ExecuTorch's does not come with its architecture.
    if (const auto version = settings.find("htp_arch"); version != settings.end()) {
      for (const char* half : {"Stub", "Skel"})
        names.push_back(fmt::format("libQnnHtpV{}{}.so", version->second, half));
    }
  }
  const char* dsp_path = std::getenv("ADSP_LIBRARY_PATH");  // NOLINT(concurrency-mt-unsafe)
  std::vector<std::string_view> folders = split(dsp_path != nullptr ? dsp_path : "", ";");
  const std::string ours = htp.parent_path();
  folders.push_back(ours);
  std::erase_if(names, [&](const std::string& name) {
    std::error_code absent;
    return std::ranges::any_of(folders,
                               [&](fs::path folder) { return fs::exists(folder /= name, absent); }) ||
           dlopen(name.c_str(), RTLD_LAZY | RTLD_LOCAL) != nullptr;
  });
  return names;
}

Network::Network(std::string_view model, const Settings& settings) {
  const Runtime& runtime = Runtime::get();
  const Owned options = runtime.make(kCreateOptions, kReleaseOptions);
  runtime.check(kSetIntraOpNumThreads, options.get(), 1);
  runtime.check(kAddConfigEntry, options.get(), "session.disable_cpu_ep_fallback", "1");
  // It would merge two conversions in a row into one with another scale.
  runtime.check(kAddConfigEntry, options.get(), "session.disable_double_qdq_remover", "1");
  std::vector<const char*> keys{"backend_path", "offload_graph_io_quantization"};
  std::vector<const char*> values{runtime.paths.htp.c_str(), "0"};
  for (const auto& [key, value] : settings) {
    if (key.starts_with("ep.")) {
      runtime.check(kAddConfigEntry, options.get(), key.c_str(), value.c_str());
    } else {
      keys.push_back(key.c_str());
      values.push_back(value.c_str());
    }
  }
  runtime.check(kAppendProvider, options.get(), runtime.environment, &runtime.device, size_t{1}, keys.data(),
                values.data(), keys.size());
  graph_ = runtime.make(kCreateFromArray, kReleaseGraph, runtime.environment, model.data(), model.size(),
                        options.get());
}

void Network::bind(const std::vector<onnx::Value>& inputs, const std::vector<onnx::Value>& outputs,
                   bool is_shared) {
  const Runtime& runtime = Runtime::get();
  void* allocator = nullptr;
  runtime.check(kGetDefaultAllocator, &allocator);
  if (is_shared) {
    const Owned place = runtime.make(kCreateMemoryInfo, kReleaseMemoryInfo, "QnnHtpShared", 0, 0, 0);
    allocator_ = runtime.make(kCreateAllocator, kReleaseAllocator, graph_.get(), place.get());
    allocator = allocator_.get();
  }
  input_count_ = inputs.size();
  for (const std::vector<onnx::Value>* ports : {&inputs, &outputs}) {
    for (const onnx::Value& port : *ports) {
      const std::vector<int64_t> shape = port.shape.empty() ? std::vector<int64_t>{1} : port.shape;
      values_.push_back(owners_
                            .emplace_back(runtime.make(kCreateTensor, kReleaseValue, allocator, shape.data(),
                                                       shape.size(), port.type))
                            .get());
      runtime.check(kGetTensorMutableData, values_.back(), &memory_.emplace_back());
      const auto name = std::make_shared<std::string>(port.name);
      names_.push_back(name->c_str());
      owners_.push_back(name);
    }
  }
}

void Network::run() {
  Runtime::get().check(kRun, graph_.get(), static_cast<void*>(nullptr), names_.data(), values_.data(),
                       input_count_, names_.data() + input_count_, names_.size() - input_count_,
                       values_.data() + input_count_);
}

}  // namespace rushlight::qnn
