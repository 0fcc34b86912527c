package rushlight;

import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;

/** The C interface. Text crosses as UTF-8, since JNI's own encoding is another. */
final class Native {
  static {
    Loader.load("rushlight_jni");
  }

  // The kinds of handle, and the ways to start a reply. jni.cpp has the same numbers.
  static final int PROGRAM = 0, MODEL = 1, LANGUAGE_MODEL = 2, CHAT = 3, REPLY = 4, TASK = 5, TRANSCRIPT = 6;
  static final int GENERATE = 0, GENERATE_MESSAGES = 1, COMPLETE = 2, SEND = 3, SEND_MESSAGES = 4;

  private Native() {}

  static String text(byte[] bytes) {
    return bytes == null ? null : new String(bytes, StandardCharsets.UTF_8);
  }

  static byte[] bytes(String text) {
    if (text == null)
      return null;
    if (!StandardCharsets.UTF_8.newEncoder().canEncode(text))
      throw RushlightException.input("a text has half a surrogate pair");
    return text.getBytes(StandardCharsets.UTF_8);
  }

  static native byte[] version();
  static native void free(int kind, long handle);
  static native void cancel(int kind, long handle);

  /** Each source has a path, a buffer or neither, and three numbers. The first is the program. */
  static native long open(byte[][] paths, ByteBuffer[] buffers, long[] numbers);
  static native long load(
      int kind, long program, long draft, int threads, long memoryLimit, long loopBudget, int gpu);

  static native byte[] methodName(long model, int index);
  static native int countPorts(long model, byte[] method, boolean isInput);
  /**
   * Returns its name. The facts are its type, the bits of its scale, its zero point, whether it is mutated,
   * its rank and its sizes.
   */
  static native byte[] port(long model, byte[] method, boolean isInput, int index, long[] facts);
  /**
   * The outputs follow the inputs. One without a buffer gets a view that lasts until the next run, a type
   * and a shape.
   */
  static native void run(
      long model, byte[] method, int inputCount, ByteBuffer[] buffers, int[] types, long[][] shapes);
  static native void reset(long model);
  static native void seed(long model, long seed);

  static native long context(long model);
  static native int[] encode(long model, byte[] text, boolean special);
  static native byte[] decode(long model, int[] tokens);
  static native long start(int way, long modelOrChat, byte[] text, byte[] settings);
  static native long completeTokens(long model, int[] tokens, byte[] settings);
  static native long startChat(long model, byte[] system, boolean dropOldest);
  static native void save(long chat, byte[] path, boolean cache);
  static native void restore(long chat, byte[] path);
  /** Of a chat or a reply. */
  static native byte[] json(int kind, long handle);
  static native byte[] next(long reply);
  static native byte[] reasoning(long reply);
  static native int end(long reply);

  static native boolean can(long task, byte[] ability);
  static native float[] embed(long task, byte[][] texts, byte[] prompt);
  static native float[] rank(long task, byte[] query, byte[][] texts);
  static native byte[] classifyTexts(long task, byte[][] texts);
  /** Each image has its height, width and channels among the sizes. */
  static native byte[] classifyImage(long task, byte[][] contents, int[] sizes);
  static native long generate(long task, byte[] prompt, byte[][] contents, int[] sizes, byte[] settings);
  static native long languageModel(long task);
  static native long transcribe(
      long task, byte[] path, float[] samples, int rate, int channels, byte[] settings);
  static native boolean hear(long transcript);
  /** Returns its text, or null if there are not so many yet. */
  static native byte[] segment(long transcript, int index, double[] times);
  static native double progress(long transcript);
  static native byte[] format(long transcript, byte[] name);
}
