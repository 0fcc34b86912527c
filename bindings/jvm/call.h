#pragma once

// What the methods of Native.java share. Each calls the C interface.

#include <jni.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "rushlight/c_tasks.h"

namespace rushlight::jni {

/// An exception is pending in the JVM.
struct Thrown {};

/// A handle from Java, which becomes any of C's.
struct Handle {
  template <class T>
  operator T*() const {                   // NOLINT(google-explicit-constructor)
    return reinterpret_cast<T*>(number);  // NOLINT(performance-no-int-to-ptr)
  }
  jlong number;
};

/// It may be null.
struct Text {
  const char* c_str() const { return bytes ? bytes->c_str() : nullptr; }
  std::optional<std::string> bytes;
};

struct Buffer : rushlight_buffer {
  Buffer() : rushlight_buffer{} {}
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { rushlight_buffer_free(this); }
};

/// One call from Java.
class Call {
 public:
  explicit Call(JNIEnv* env) : env(env) {}

  template <class T>
  T* made(T* object) const {
    if (env->ExceptionCheck() != 0) throw Thrown();
    return object;
  }

  [[noreturn]] void fail(rushlight_status status, std::string_view message) const {
    jclass type = made(env->FindClass("rushlight/RushlightException"));
    jmethodID make = made(env->GetMethodID(type, "<init>", "(I[B)V"));
    env->Throw(static_cast<jthrowable>(made(env->NewObject(type, make, status, array_of(message)))));
    throw Thrown();
  }

  /// Calls a function of C's with a place for its error.
  template <class... Parameters, class... Arguments>
  void check(rushlight_status (*function)(Parameters...), Arguments&&... arguments) const {
    rushlight_error error;
    if (const rushlight_status status = function(std::forward<Arguments>(arguments)..., &error))
      fail(status, error.message);
  }

  jbyteArray array_of(std::string_view bytes) const {
    jbyteArray array = made(env->NewByteArray(static_cast<jsize>(bytes.size())));
    env->SetByteArrayRegion(array, 0, static_cast<jsize>(bytes.size()),
                            reinterpret_cast<const jbyte*>(bytes.data()));
    return array;
  }
  jbyteArray array_of(const Buffer& text) const {
    return array_of({static_cast<const char*>(text.data), text.count});
  }

  std::string bytes(jbyteArray array) const {
    std::string all(env->GetArrayLength(array), 0);
    env->GetByteArrayRegion(array, 0, static_cast<jsize>(all.size()), reinterpret_cast<jbyte*>(all.data()));
    return all;
  }

  Text text(jobject array) const {
    if (array == nullptr) return {};
    Text text{bytes(static_cast<jbyteArray>(array))};
    if (text.bytes->find('\0') != std::string::npos)
      fail(RUSHLIGHT_INPUT_ERROR, "a text has the character 0, which only a message in JSON can have");
    return text;
  }

  std::vector<int32_t> integers(jintArray array) const {
    std::vector<int32_t> all(env->GetArrayLength(array));
    env->GetIntArrayRegion(array, 0, static_cast<jsize>(all.size()), reinterpret_cast<jint*>(all.data()));
    return all;
  }

  std::vector<int64_t> longs(jobject array) const {
    std::vector<int64_t> all(env->GetArrayLength(static_cast<jarray>(array)));
    env->GetLongArrayRegion(static_cast<jlongArray>(array), 0, static_cast<jsize>(all.size()),
                            reinterpret_cast<jlong*>(all.data()));
    return all;
  }

  /// A thread has room for only a few references at a time.
  auto local(jobject object) const {
    const auto forget = [env = env](jobject own) { env->DeleteLocalRef(own); };
    return std::unique_ptr<_jobject, decltype(forget)>(made(object), forget);
  }
  auto item(jobjectArray array, jsize index) const { return local(env->GetObjectArrayElement(array, index)); }
  void set_item(jobjectArray array, jsize index, jobject object) const {
    env->SetObjectArrayElement(array, index, local(object).get());
  }

  JNIEnv* env;
};

/// No exception of C++ may reach the JVM.
template <class Body>
auto guarded(JNIEnv* env, Body body) noexcept {
  using Result = decltype(body(Call(env)));
  try {
    return body(Call(env));
  } catch (const std::bad_alloc&) {
    env->ThrowNew(env->FindClass("java/lang/OutOfMemoryError"), "out of native memory");
    return Result();
  } catch (...) {
    return Result();
  }
}

inline jlong number_of(const void* handle) { return reinterpret_cast<jlong>(handle); }

}  // namespace rushlight::jni

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define NATIVE(Result, name, ...)                                   \
  extern "C" JNIEXPORT Result JNICALL Java_rushlight_Native_##name( \
      [[maybe_unused]] JNIEnv* env, jclass /*type*/ __VA_OPT__(, ) __VA_ARGS__)
