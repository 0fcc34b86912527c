package rushlight;

import java.util.Arrays;
import java.util.Objects;

/**
 * A model for speech, search, translation or vision. Any thread may call it. Settings are null, or a JSON
 * object with the names in docs/tasks.md. Its replies and transcripts go on after it is closed.
 */
public final class Task implements AutoCloseable {
  private final Handle handle;

  public Task(Program program) {
    this(program, new Options());
  }

  public Task(Program program, Options options) {
    handle = program.handle.derive(Native.TASK, own -> options.load(Native.TASK, own, 0));
  }

  /** For "embed", "rank", "classify", "transcribe" or "generate". */
  public boolean can(String ability) {
    return handle.get(task -> Native.can(task, Native.bytes(ability)));
  }

  /** A row for each text. The prompt is null, or the name of one of the model's own. */
  public float[][] embed(String[] texts, String prompt) {
    float[] all = handle.get(task -> Native.embed(task, bytes(texts), Native.bytes(prompt)));
    float[][] rows = new float[texts.length][];
    for (int i = 0, width = all.length / Math.max(rows.length, 1); i < rows.length; ++i)
      rows[i] = Arrays.copyOfRange(all, i * width, (i + 1) * width);
    return rows;
  }

  /** A score for each text, in their own order. The higher, the better it fits. */
  public float[] rank(String query, String... texts) {
    return handle.get(task -> Native.rank(task, Native.bytes(query), bytes(texts)));
  }

  /** As the JSON that rushlight/c_tasks.h describes. */
  public String classify(String... texts) {
    return Native.text(handle.get(task -> Native.classifyTexts(task, bytes(texts))));
  }
  public String classify(Image image) {
    return Native.text(
        handle.get(task -> Native.classifyImage(task, new byte[][] {image.content}, image.sizes)));
  }

  /** The samples lie from -1 to 1, for each channel in turn. A rate of 0 is the model's own. */
  public Transcript transcribe(float[] samples, int rate, int channels, String settings) {
    return transcribe(null, Objects.requireNonNull(samples), rate, channels, settings);
  }

  /** From a WAV, FLAC, Ogg or MP3 file, in a build that reads those. */
  public Transcript transcribe(String path, String settings) {
    return transcribe(Objects.requireNonNull(path), null, 0, 0, settings);
  }

  public Reply generate(String prompt, String settings, Image... images) {
    byte[][] contents = Arrays.stream(images).map(image -> image.content).toArray(byte[][] ::new);
    int[] sizes = Arrays.stream(images).flatMapToInt(image -> Arrays.stream(image.sizes)).toArray();
    return new Reply(
        handle.derive(Native.REPLY,
            task -> Native.generate(task, Native.bytes(prompt), contents, sizes, Native.bytes(settings))),
        new Object());
  }

  /** For messages and chats. It is to be closed too. */
  public LanguageModel openLanguageModel() {
    return new LanguageModel(handle.derive(Native.LANGUAGE_MODEL, Native::languageModel));
  }

  @Override
  public void close() {
    handle.close();
  }

  private Transcript transcribe(String path, float[] samples, int rate, int channels, String settings) {
    return new Transcript(handle.derive(Native.TRANSCRIPT,
        task
        -> Native.transcribe(task, Native.bytes(path), samples, rate, channels, Native.bytes(settings))));
  }

  private static byte[][] bytes(String[] texts) {
    return Arrays.stream(texts).map(Native::bytes).toArray(byte[][] ::new);
  }
}
