// The methods of Native.java for programs, models and text.

#include <bit>

#include "call.h"

using namespace rushlight::jni;  // NOLINT(google-build-using-namespace)

namespace {

enum Kind : jint { kProgram, kModel, kLanguageModel, kChat, kReply, kTask, kTranscript };
enum Way : jint { kGenerate, kGenerateMessages, kComplete, kSend, kSendMessages };

void give_result(const Call& call, const rushlight_tensor& result, jsize index, jobjectArray buffers,
                 jintArray types, jobjectArray shapes) {
  const auto bytes = static_cast<jlong>(rushlight_byte_count(&result));
  if (bytes > INT32_MAX) call.fail(RUSHLIGHT_FAILURE, "a result has more bytes than a buffer can hold");
  if (bytes > 0) call.set_item(buffers, index, call.env->NewDirectByteBuffer(result.data, bytes));
  jlongArray shape = call.made(call.env->NewLongArray(result.rank));
  call.env->SetLongArrayRegion(shape, 0, result.rank, reinterpret_cast<const jlong*>(result.sizes));
  call.set_item(shapes, index, shape);
  const jint type = result.dtype;
  call.env->SetIntArrayRegion(types, index, 1, &type);
}

}  // namespace

NATIVE(jbyteArray, version) {
  return guarded(env, [](Call call) { return call.array_of(rushlight_version()); });
}

NATIVE(void, free, jint kind, jlong handle) {
  switch (kind) {
    case kProgram: return rushlight_program_free(Handle{handle});
    case kModel: return rushlight_free(Handle{handle});
    case kLanguageModel: return rushlight_language_free(Handle{handle});
    case kChat: return rushlight_chat_free(Handle{handle});
    case kTask: return rushlight_task_free(Handle{handle});
    case kTranscript: return rushlight_transcript_free(Handle{handle});
    default: return rushlight_reply_free(Handle{handle});
  }
}

NATIVE(void, cancel, jint kind, jlong handle) {
  if (kind == kModel) rushlight_cancel(Handle{handle});
  if (kind == kReply) rushlight_reply_cancel(Handle{handle});
}

NATIVE(jlong, open, jobjectArray paths, jobjectArray buffers, jlongArray numbers) {
  return guarded(env, [&](Call call) {
    const std::vector<int64_t> facts = call.longs(numbers);
    std::vector<Text> names(facts.size() / 3);
    std::vector<rushlight_source> sources;
    for (jsize i = 0; i < std::ssize(names); ++i) {
      const auto buffer = call.item(buffers, i);
      names[i] = call.text(call.item(paths, i).get());
      sources.push_back({names[i].c_str(), buffer ? env->GetDirectBufferAddress(buffer.get()) : nullptr,
                         static_cast<int32_t>(facts[3 * i]), facts[3 * i + 1], facts[3 * i + 2]});
    }
    rushlight_program* program = nullptr;
    call.check(rushlight_open, sources.data(), sources.data() + 1, sources.size() - 1, &program);
    return number_of(program);
  });
}

NATIVE(jlong, load, jint kind, jlong program, jlong draft, jint threads, jlong memory_limit,
       jlong loop_budget, jint gpu) {
  return guarded(env, [&](Call call) {
    const rushlight_options options{
        .threads = threads, .memory_limit = memory_limit, .loop_budget = loop_budget, .gpu = gpu};
    if (kind == kModel) {
      rushlight_model* model = nullptr;
      call.check(rushlight_load_program, Handle{program}, &options, &model);
      return number_of(model);
    }
    if (kind == kTask) {
      rushlight_task* task = nullptr;
      call.check(rushlight_task_load_program, Handle{program}, &options, &task);
      return number_of(task);
    }
    rushlight_language_model* model = nullptr;
    call.check(rushlight_language_load_program, Handle{program}, Handle{draft}, &options, &model);
    return number_of(model);
  });
}

NATIVE(jbyteArray, methodName, jlong model, jint index) {
  const char* name = rushlight_method_name(Handle{model}, index);
  return guarded(env, [&](Call call) { return name != nullptr ? call.array_of(name) : nullptr; });
}

NATIVE(jint, countPorts, jlong model, jbyteArray method, jboolean is_input) {
  return guarded(env, [&](Call call) {
    size_t inputs = 0;
    size_t outputs = 0;
    call.check(rushlight_count_ports, Handle{model}, call.text(method).c_str(), &inputs, &outputs);
    return static_cast<jint>(is_input != 0 ? inputs : outputs);
  });
}

NATIVE(jbyteArray, port, jlong model, jbyteArray method, jboolean is_input, jint index, jlongArray facts) {
  return guarded(env, [&](Call call) {
    rushlight_port port;
    call.check(is_input != 0 ? rushlight_input : rushlight_output, Handle{model}, call.text(method).c_str(),
               index, &port);
    std::vector<jlong> all{port.tensor.dtype, std::bit_cast<int32_t>(port.scale), port.zero_point,
                           port.mutated, port.tensor.rank};
    all.insert(all.end(), port.tensor.sizes, port.tensor.sizes + port.tensor.rank);
    env->SetLongArrayRegion(facts, 0, static_cast<jsize>(all.size()), all.data());
    return call.array_of(port.name);
  });
}

NATIVE(void, run, jlong model, jbyteArray method, jint input_count, jobjectArray buffers, jintArray types,
       jobjectArray shapes) {
  guarded(env, [&](Call call) {
    const std::vector<int32_t> dtypes = call.integers(types);
    std::vector<rushlight_tensor> tensors(dtypes.size());
    for (jsize i = 0; i < std::ssize(tensors); ++i) {
      const auto buffer = call.item(buffers, i);
      if (!buffer) continue;
      const std::vector<int64_t> shape = call.longs(call.item(shapes, i).get());
      tensors[i] = rushlight_contiguous(env->GetDirectBufferAddress(buffer.get()), dtypes[i],
                                        static_cast<int32_t>(shape.size()), shape.data());
    }
    call.check(rushlight_run, Handle{model}, call.text(method).c_str(), tensors.data(), input_count,
               tensors.data() + input_count, tensors.size() - input_count);
    for (jsize i = input_count; i < std::ssize(tensors); ++i) {
      if (!call.item(buffers, i)) give_result(call, tensors[i], i, buffers, types, shapes);
    }
  });
}

NATIVE(void, reset, jlong model) { rushlight_reset(Handle{model}); }
NATIVE(void, seed, jlong model, jlong seed) { rushlight_seed(Handle{model}, seed); }
NATIVE(jlong, context, jlong model) { return rushlight_language_context(Handle{model}); }

NATIVE(jintArray, encode, jlong model, jbyteArray text, jboolean special) {
  return guarded(env, [&](Call call) {
    const std::string bytes = call.bytes(text);
    Buffer tokens;
    call.check(rushlight_encode, Handle{model}, bytes.data(), bytes.size(), special, &tokens);
    jintArray array = call.made(env->NewIntArray(static_cast<jsize>(tokens.count)));
    env->SetIntArrayRegion(array, 0, static_cast<jsize>(tokens.count), static_cast<const jint*>(tokens.data));
    return array;
  });
}

NATIVE(jbyteArray, decode, jlong model, jintArray tokens) {
  return guarded(env, [&](Call call) {
    const std::vector<int32_t> all = call.integers(tokens);
    Buffer text;
    call.check(rushlight_decode, Handle{model}, all.data(), all.size(), &text);
    return call.array_of(text);
  });
}

NATIVE(jlong, start, jint way, jlong owner, jbyteArray text, jbyteArray settings) {
  return guarded(env, [&](Call call) {
    const Text json = call.text(settings);
    const rushlight_sampling sampling{.json = json.c_str()};
    rushlight_reply* reply = nullptr;
    const auto with = [&](auto* function) {
      call.check(function, Handle{owner}, call.text(text).c_str(), &sampling, &reply);
    };
    if (way >= kSend) {
      with(way == kSend ? rushlight_chat_send : rushlight_chat_send_messages);
    } else {
      with(way == kGenerate   ? rushlight_generate
           : way == kComplete ? rushlight_complete
                              : rushlight_generate_messages);
    }
    return number_of(reply);
  });
}

NATIVE(jlong, completeTokens, jlong model, jintArray tokens, jbyteArray settings) {
  return guarded(env, [&](Call call) {
    const std::vector<int32_t> all = call.integers(tokens);
    const Text json = call.text(settings);
    const rushlight_sampling sampling{.json = json.c_str()};
    rushlight_reply* reply = nullptr;
    call.check(rushlight_complete_tokens, Handle{model}, all.data(), all.size(), &sampling, &reply);
    return number_of(reply);
  });
}

NATIVE(jlong, startChat, jlong model, jbyteArray system, jboolean drop_oldest) {
  return guarded(env, [&](Call call) {
    rushlight_chat* chat = nullptr;
    call.check(rushlight_chat_start, Handle{model}, call.text(system).c_str(), drop_oldest, &chat);
    return number_of(chat);
  });
}

NATIVE(void, save, jlong chat, jbyteArray path, jboolean cache) {
  guarded(env, [&](Call call) {
    call.check(cache != 0 ? rushlight_chat_save_with_cache : rushlight_chat_save, Handle{chat},
               call.text(path).c_str());
  });
}

NATIVE(void, restore, jlong chat, jbyteArray path) {
  guarded(env, [&](Call call) { call.check(rushlight_chat_restore, Handle{chat}, call.text(path).c_str()); });
}

NATIVE(jbyteArray, json, jint kind, jlong handle) {
  return guarded(env, [&](Call call) {
    Buffer json;
    kind == kChat ? call.check(rushlight_chat_json, Handle{handle}, &json)
                  : call.check(rushlight_reply_json, Handle{handle}, &json);
    return call.array_of(json);
  });
}

NATIVE(jbyteArray, next, jlong reply) {
  return guarded(env, [&](Call call) {
    const char* text = nullptr;
    size_t size = 0;
    call.check(rushlight_reply_next, Handle{reply}, &text, &size);
    return text != nullptr ? call.array_of({text, size}) : nullptr;
  });
}

NATIVE(jbyteArray, reasoning, jlong reply) {
  size_t size = 0;
  const char* text = rushlight_reply_reasoning(Handle{reply}, &size);
  return guarded(env, [&](Call call) { return call.array_of({text, size}); });
}

NATIVE(jint, end, jlong reply) { return rushlight_reply_end(Handle{reply}); }
