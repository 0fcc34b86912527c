#include "backends/qnn/run/libraries.h"

#include <algorithm>

#include "base/paths.h"
#include "base/text.h"
#include "base/throw.h"
#include "os/library.h"
#include "os/platform.h"
#include "process/tools.h"

namespace rushlight::qnn {
namespace {

namespace fs = std::filesystem;
using namespace ort;  // NOLINT(google-build-using-namespace)

constexpr const char* kProvider = "QNNExecutionProvider";

struct Paths {
  fs::path runtime;
  fs::path plug_in;
  fs::path htp;
};

Paths find_paths() {
  const std::optional<std::string> given = os::environment_variable("RUSHLIGHT_QNN");
  // ONNX Runtime's package has this program, which leads to the packages.
  const fs::path theirs = given ? fs::absolute(*given)
                                : process::Tool{"onnxruntime_test", "qnn"}.find_in_package("onnxruntime_qnn");
  Paths paths{{}, theirs / "libonnxruntime_providers_qnn.so", theirs / "libQnnHtp.so"};
  std::error_code absent;
  for (const fs::directory_entry& file :
       fs::directory_iterator(given ? theirs : theirs / "../onnxruntime/capi", absent)) {
    if (to_utf8(file.path().filename()).starts_with("libonnxruntime.so")) paths.runtime = file;
  }
  std::vector<std::string> missing;
  if (paths.runtime.empty()) missing.emplace_back("libonnxruntime.so");
  for (const fs::path& file : {paths.plug_in, paths.htp}) {
    if (!fs::exists(file, absent)) missing.push_back(to_utf8(file.filename()));
  }
  if (!missing.empty())
    unsupported("{} lacks {}; for a workstation, run: pip install 'rushlight[qnn]'",
                given ? "RUSHLIGHT_QNN" : "this Python", join(missing));
  return paths;
}

/// The HTP loads its own half of the libraries from these folders. The plug-in names ours only if none is
/// named.
void add_to_dsp_path(const std::string& folder) {
  const std::optional<std::string> known = os::environment_variable("ADSP_LIBRARY_PATH");
  if (known && std::ranges::count(split(*known, ";"), folder) == 0)
    os::set_environment_variable("ADSP_LIBRARY_PATH", folder + ";" + *known);
}

/// It stays for the life of the process.
class Runtime {
 public:
  static const Runtime& get() {
    static const Runtime kRuntime;
    return kRuntime;
  }

  template <class Signature>
  auto call(Function<Signature> function, auto... arguments) const {
    return reinterpret_cast<Signature*>(table_[function.slot])(arguments...);
  }

  /// For a function that gives a status.
  void check(auto function, auto... arguments) const {
    if (const std::shared_ptr<OrtStatus> status = own(call(function, arguments...), kReleaseStatus))
      fail(ErrorKind::kFailure, "{}", call(kGetErrorMessage, status.get()));
  }

  /// For one that makes an object, which is its last argument.
  template <class Object>
  std::shared_ptr<Object> make(auto function, Function<void(Object*)> release, auto... arguments) const {
    Object* made = nullptr;
    check(function, arguments..., &made);
    return own(made, release);
  }

  Paths paths = find_paths();
  OrtEnv* environment = nullptr;
  const OrtEpDevice* device = nullptr;

 private:
  Runtime() {
    // It reads this as it loads, and has no other way to be told before it starts reporting.
    os::set_environment_variable("ORT_DISABLE_TELEMETRY", "1");
    add_to_dsp_path(to_utf8(paths.htp.parent_path()));
    void* entry = os::Library(paths.runtime).expect_loaded("ONNX Runtime").function("OrtGetApiBase");
    if (entry == nullptr)
      unsupported("cannot load ONNX Runtime: {} has no OrtGetApiBase", to_utf8(paths.runtime));
    struct Base {
      void* const* (*table_of)(uint32_t version);
    };
    table_ = reinterpret_cast<const Base* (*)()>(entry)()->table_of(kApiVersion);
    if (table_ == nullptr)
      unsupported("ONNX Runtime is older than 1.{}; run: pip install -U 'rushlight[qnn]'", kApiVersion);
    constexpr int kOnlyErrors = 3;
    check(kCreateEnv, kOnlyErrors, "rushlight", &environment);
    check(kDisableTelemetryEvents, environment);
    check(kRegisterExecutionProviderLibrary, environment, kProvider, paths.plug_in.c_str());
    const OrtEpDevice* const* devices = nullptr;
    size_t count = 0;
    check(kGetEpDevices, environment, &devices, &count);
    for (const OrtEpDevice* each : std::span(devices, count)) {
      if (device == nullptr && call(kEpDeviceEpName, each) == std::string_view(kProvider)) device = each;
    }
    if (device == nullptr) unsupported("Qualcomm's plug-in finds no HTP on this machine");
  }

  template <class Object>
  std::shared_ptr<Object> own(Object* object, Function<void(Object*)> release) const {
    if (object == nullptr) return {};
    return {object, [this, release](Object* owned) { call(release, owned); }};
  }

  void* const* table_ = nullptr;
};

}  // namespace

void find_libraries() { find_paths(); }

std::vector<std::string> absent_libraries(const Settings& settings, bool compiles) {
  const fs::path& htp = Runtime::get().paths.htp;
  os::Library(htp, true).expect_loaded("libQnnHtp.so");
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
  const std::string dsp_path = os::environment_variable("ADSP_LIBRARY_PATH").value_or("");
  std::vector<std::string_view> folders = split(dsp_path, ";");
  const std::string ours = to_utf8(htp.parent_path());
  folders.push_back(ours);
  std::erase_if(names, [&](const std::string& name) {
    std::error_code absent;
    return std::ranges::any_of(folders,
                               [&](fs::path folder) { return fs::exists(folder /= name, absent); }) ||
           os::Library(name, true).is_loaded();
  });
  return names;
}

Network::Network(std::string_view model, const Settings& settings) {
  const Runtime& runtime = Runtime::get();
  const auto options = runtime.make(kCreateSessionOptions, kReleaseSessionOptions);
  runtime.check(kSetIntraOpNumThreads, options.get(), 1);
  runtime.check(kAddSessionConfigEntry, options.get(), "session.disable_cpu_ep_fallback", "1");
  // It would merge two conversions in a row into one with another scale.
  runtime.check(kAddSessionConfigEntry, options.get(), "session.disable_double_qdq_remover", "1");
  std::vector<const char*> keys{"backend_path", "offload_graph_io_quantization"};
  const std::string htp = to_utf8(runtime.paths.htp);
  std::vector<const char*> values{htp.c_str(), "0"};
  for (const auto& [key, value] : settings) {
    if (key.starts_with("ep.")) {
      runtime.check(kAddSessionConfigEntry, options.get(), key.c_str(), value.c_str());
    } else {
      keys.push_back(key.c_str());
      values.push_back(value.c_str());
    }
  }
  runtime.check(kSessionOptionsAppendExecutionProviderV2, options.get(), runtime.environment, &runtime.device,
                size_t{1}, keys.data(), values.data(), keys.size());
  session_ = runtime.make(kCreateSessionFromArray, kReleaseSession, runtime.environment, model.data(),
                          model.size(), options.get());
}

void Network::bind(const std::vector<onnx::Value>& inputs, const std::vector<onnx::Value>& outputs,
                   bool is_shared) {
  const Runtime& runtime = Runtime::get();
  OrtAllocator* allocator = nullptr;
  runtime.check(kGetAllocatorWithDefaultOptions, &allocator);
  if (is_shared) {
    const auto place = runtime.make(kCreateMemoryInfo, kReleaseMemoryInfo, "QnnHtpShared", 0, 0, 0);
    allocator_ = runtime.make(kCreateAllocator, kReleaseAllocator, session_.get(), place.get());
    allocator = allocator_.get();
  }
  input_count_ = inputs.size();
  for (const std::vector<onnx::Value>* ports : {&inputs, &outputs}) {
    for (const onnx::Value& port : *ports) {
      const std::vector<int64_t> shape = port.shape.empty() ? std::vector<int64_t>{1} : port.shape;
      const auto value = runtime.make(kCreateTensorAsOrtValue, kReleaseValue, allocator, shape.data(),
                                      shape.size(), port.type);
      runtime.check(kGetTensorMutableData, value.get(), &memory_.emplace_back());
      const auto name = std::make_shared<std::string>(port.name);
      values_.push_back(value.get());
      names_.push_back(name->c_str());
      owners_.insert(owners_.end(), {value, name});
    }
  }
}

void Network::run() {
  Runtime::get().check(kRun, session_.get(), nullptr, names_.data(), values_.data(), input_count_,
                       names_.data() + input_count_, names_.size() - input_count_,
                       values_.data() + input_count_);
}

}  // namespace rushlight::qnn
