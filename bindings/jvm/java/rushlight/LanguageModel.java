package rushlight;

import java.util.Objects;

/**
 * A model with its tokenizer. Any thread may call it, and its replies are decoded together. Settings are
 * null, or a JSON object with the names in docs/generating.md. Its chats and replies go on after it is
 * closed.
 */
public final class LanguageModel implements AutoCloseable {
  private final Handle handle;

  LanguageModel(Handle handle) {
    this.handle = handle;
  }

  public LanguageModel(Program program) {
    this(program, new Options());
  }

  public LanguageModel(Program program, Options options) {
    handle = program.handle.derive(Native.LANGUAGE_MODEL, own -> options.load(Native.LANGUAGE_MODEL, own, 0));
  }

  /** The draft is a smaller model with the same tokenizer, which guesses tokens ahead. */
  public LanguageModel(Program program, Options options, Program draft) {
    long pointer =
        program.handle.get(own -> draft.handle.get(other -> options.load(Native.LANGUAGE_MODEL, own, other)));
    handle =
        new Handle(Native.LANGUAGE_MODEL, pointer, new Object[] {program.handle.memory, draft.handle.memory});
  }

  /** How many tokens a prompt and its reply can have together. */
  public long getContext() {
    return handle.get(Native::context);
  }

  /** The spelling of a special token stays text unless special. */
  public int[] encode(String text, boolean special) {
    return handle.get(model -> Native.encode(model, Native.bytes(Objects.requireNonNull(text)), special));
  }
  public String decode(int[] tokens) {
    return Native.text(handle.get(model -> Native.decode(model, Objects.requireNonNull(tokens))));
  }

  /** Answers one message. A model that has no chat template continues the text. */
  public Reply generate(String prompt, String settings) {
    return start(Native.GENERATE, prompt, settings);
  }

  /** Gives the assistant's next message after these, which are a JSON list. */
  public Reply generateMessages(String messages, String settings) {
    return start(Native.GENERATE_MESSAGES, messages, settings);
  }

  /** Continues the text, with no chat template. */
  public Reply complete(String text, String settings) {
    return start(Native.COMPLETE, text, settings);
  }

  public Reply complete(int[] tokens, String settings) {
    return new Reply(
        handle.derive(Native.REPLY,
            model -> Native.completeTokens(model, Objects.requireNonNull(tokens), Native.bytes(settings))),
        new Object());
  }

  /**
   * The system prompt may be null. With dropOldest, the model forgets the oldest turns when its context is
   * full.
   */
  public Chat chat(String system, boolean dropOldest) {
    return new Chat(
        handle.derive(Native.CHAT, model -> Native.startChat(model, Native.bytes(system), dropOldest)));
  }

  @Override
  public void close() {
    handle.close();
  }

  private Reply start(int way, String text, String settings) {
    return Reply.start(handle, way, text, settings, new Object());
  }
}
