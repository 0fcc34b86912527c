#pragma once

// The functions that we call in ONNX Runtime's C interface, whose header neither its wheel nor Debian 12 has.
// tests/backends/test_declarations.py holds each slot and signature against that header.

#include <cstddef>
#include <cstdint>
#include <filesystem>

struct OrtAllocator;
struct OrtEnv;
struct OrtEpDevice;
struct OrtMemoryInfo;
struct OrtRunOptions;
struct OrtSession;
struct OrtSessionOptions;
struct OrtStatus;
struct OrtValue;

namespace rushlight::qnn::ort {

constexpr uint32_t kApiVersion = 24;

/// A member of `OrtApi`, which only ever grows. An enumeration is an `int` here.
template <class Signature>
struct Function {
  int slot;
};
template <class... Parameters>
using Fallible = Function<OrtStatus*(Parameters...)>;
using Names = const char* const*;

constexpr Function<const char*(const OrtStatus*)> kGetErrorMessage{2};
constexpr Fallible<int, const char*, OrtEnv**> kCreateEnv{3};
constexpr Fallible<const OrtEnv*> kDisableTelemetryEvents{6};
constexpr Fallible<const OrtEnv*, const void*, size_t, const OrtSessionOptions*, OrtSession**>
    kCreateSessionFromArray{8};
constexpr Fallible<OrtSession*, const OrtRunOptions*, Names, const OrtValue* const*, size_t, Names, size_t,
                   OrtValue**>
    kRun{9};
constexpr Fallible<OrtSessionOptions**> kCreateSessionOptions{10};
constexpr Fallible<OrtSessionOptions*, int> kSetIntraOpNumThreads{24};
constexpr Fallible<OrtAllocator*, const int64_t*, size_t, int, OrtValue**> kCreateTensorAsOrtValue{48};
constexpr Fallible<OrtValue*, void**> kGetTensorMutableData{51};
constexpr Fallible<const char*, int, int, int, OrtMemoryInfo**> kCreateMemoryInfo{68};
constexpr Fallible<OrtAllocator**> kGetAllocatorWithDefaultOptions{78};
constexpr Function<void(OrtStatus*)> kReleaseStatus{93};
constexpr Function<void(OrtMemoryInfo*)> kReleaseMemoryInfo{94};
constexpr Function<void(OrtSession*)> kReleaseSession{95};
constexpr Function<void(OrtValue*)> kReleaseValue{96};
constexpr Function<void(OrtSessionOptions*)> kReleaseSessionOptions{100};
constexpr Fallible<OrtSessionOptions*, const char*, const char*> kAddSessionConfigEntry{130};
constexpr Fallible<const OrtSession*, const OrtMemoryInfo*, OrtAllocator**> kCreateAllocator{131};
constexpr Function<void(OrtAllocator*)> kReleaseAllocator{132};
constexpr Fallible<OrtEnv*, const char*, const std::filesystem::path::value_type*>
    kRegisterExecutionProviderLibrary{301};
constexpr Fallible<const OrtEnv*, const OrtEpDevice* const**, size_t*> kGetEpDevices{303};
constexpr Fallible<OrtSessionOptions*, OrtEnv*, const OrtEpDevice* const*, size_t, Names, Names, size_t>
    kSessionOptionsAppendExecutionProviderV2{304};
constexpr Function<const char*(const OrtEpDevice*)> kEpDeviceEpName{312};

}  // namespace rushlight::qnn::ort
