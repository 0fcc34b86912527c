// The methods of Native.java for tasks.

#include <array>

#include "call.h"

using namespace rushlight::jni;  // NOLINT(google-build-using-namespace)

namespace {

struct Texts {
  Texts(const Call& call, jobjectArray texts) {
    for (jsize i = 0; i < call.env->GetArrayLength(texts); ++i)
      all.push_back(call.text(call.item(texts, i).get()));
    for (const Text& text : all) pointers.push_back(text.c_str());
  }

  std::vector<Text> all;
  std::vector<const char*> pointers;
};

struct Images {
  /// Each has its height, width and channels among the sizes.
  Images(const Call& call, jobjectArray contents, jintArray sizes) {
    const std::vector<int32_t> facts = call.integers(sizes);
    bytes.resize(facts.size() / 3);
    for (size_t i = 0; i < bytes.size(); ++i) {
      bytes[i] = call.bytes(static_cast<jbyteArray>(call.item(contents, static_cast<jsize>(i)).get()));
      all.push_back({reinterpret_cast<const uint8_t*>(bytes[i].data()), bytes[i].size(), facts[3 * i],
                     facts[3 * i + 1], facts[3 * i + 2]});
    }
  }

  std::vector<std::string> bytes;
  std::vector<rushlight_image> all;
};

jfloatArray floats_of(const Call& call, const Buffer& numbers) {
  if (numbers.count > INT32_MAX)
    call.fail(RUSHLIGHT_FAILURE, "the result has more numbers than an array can hold");
  jfloatArray array = call.made(call.env->NewFloatArray(static_cast<jsize>(numbers.count)));
  call.env->SetFloatArrayRegion(array, 0, static_cast<jsize>(numbers.count),
                                static_cast<const float*>(numbers.data));
  return array;
}

}  // namespace

NATIVE(jboolean, can, jlong task, jbyteArray ability) {
  return guarded(env, [&](Call call) {
    return static_cast<jboolean>(rushlight_task_can(Handle{task}, call.text(ability).c_str()));
  });
}

NATIVE(jfloatArray, embed, jlong task, jobjectArray texts, jbyteArray prompt) {
  return guarded(env, [&](Call call) {
    const Texts given(call, texts);
    Buffer rows;
    call.check(rushlight_embed, Handle{task}, given.pointers.data(), given.all.size(),
               call.text(prompt).c_str(), &rows);
    return floats_of(call, rows);
  });
}

NATIVE(jfloatArray, rank, jlong task, jbyteArray query, jobjectArray texts) {
  return guarded(env, [&](Call call) {
    const Texts given(call, texts);
    Buffer scores;
    call.check(rushlight_rank, Handle{task}, call.text(query).c_str(), given.pointers.data(),
               given.all.size(), &scores);
    return floats_of(call, scores);
  });
}

NATIVE(jbyteArray, classifyTexts, jlong task, jobjectArray texts) {
  return guarded(env, [&](Call call) {
    const Texts given(call, texts);
    Buffer json;
    call.check(rushlight_classify_texts, Handle{task}, given.pointers.data(), given.all.size(), &json);
    return call.array_of(json);
  });
}

NATIVE(jbyteArray, classifyImage, jlong task, jobjectArray contents, jintArray sizes) {
  return guarded(env, [&](Call call) {
    Buffer json;
    call.check(rushlight_classify_image, Handle{task}, Images(call, contents, sizes).all.data(), &json);
    return call.array_of(json);
  });
}

NATIVE(jlong, generate, jlong task, jbyteArray prompt, jobjectArray contents, jintArray sizes,
       jbyteArray settings) {
  return guarded(env, [&](Call call) {
    const Images images(call, contents, sizes);
    const Text json = call.text(settings);
    const rushlight_sampling sampling{.json = json.c_str()};
    rushlight_reply* reply = nullptr;
    call.check(rushlight_task_generate, Handle{task}, call.text(prompt).c_str(), images.all.data(),
               images.all.size(), &sampling, &reply);
    return number_of(reply);
  });
}

NATIVE(jlong, languageModel, jlong task) {
  return guarded(env, [&](Call call) {
    rushlight_language_model* model = nullptr;
    call.check(rushlight_task_language, Handle{task}, &model);
    return number_of(model);
  });
}

NATIVE(jlong, transcribe, jlong task, jbyteArray path, jfloatArray samples, jint rate, jint channels,
       jbyteArray settings) {
  return guarded(env, [&](Call call) {
    const Text name = call.text(path);
    std::vector<float> all(samples != nullptr ? env->GetArrayLength(samples) : 0);
    if (!all.empty()) env->GetFloatArrayRegion(samples, 0, static_cast<jsize>(all.size()), all.data());
    const rushlight_audio audio{name.c_str(), nullptr, all.data(), all.size(), rate, channels};
    rushlight_transcript* transcript = nullptr;
    call.check(rushlight_transcribe, Handle{task}, &audio, call.text(settings).c_str(), &transcript);
    return number_of(transcript);
  });
}

NATIVE(jboolean, hear, jlong transcript) {
  return guarded(env, [&](Call call) {
    int goes_on = 0;
    call.check(rushlight_transcript_next, Handle{transcript}, &goes_on);
    return static_cast<jboolean>(goes_on);
  });
}

NATIVE(jbyteArray, segment, jlong transcript, jint index, jdoubleArray times) {
  const rushlight_segment segment = rushlight_transcript_segment(Handle{transcript}, index);
  env->SetDoubleArrayRegion(times, 0, 2, std::array{segment.start, segment.end}.data());
  return guarded(env, [&](Call call) {
    return call.made(segment.text) != nullptr ? call.array_of(segment.text) : nullptr;
  });
}

NATIVE(jdouble, progress, jlong transcript) { return rushlight_transcript_progress(Handle{transcript}); }

NATIVE(jbyteArray, format, jlong transcript, jbyteArray name) {
  return guarded(env, [&](Call call) {
    Buffer text;
    call.check(rushlight_transcript_format, Handle{transcript}, call.text(name).c_str(), &text);
    return call.array_of(text);
  });
}
