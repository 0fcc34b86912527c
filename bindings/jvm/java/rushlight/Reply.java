package rushlight;

import java.util.Iterator;
import java.util.NoSuchElementException;
import java.util.function.LongFunction;

/** Yields the answer as it is generated, in whole characters. */
public final class Reply implements Iterable<String>, AutoCloseable {
  /** In the order of rushlight/c_text.h. */
  public enum End { NOT_YET, STOP_TOKEN, MAX_TOKENS, CANCELLED, FAILED, STOP_STRING }

  private final Handle handle;
  /** A chat and its replies are for one thread at a time. */
  private final Object lock;
  private final StringBuilder text = new StringBuilder();
  /** How much of the text has been yielded. */
  private int yielded;

  Reply(Handle handle, Object lock) {
    this.handle = handle;
    this.lock = lock;
  }

  static Reply start(Handle owner, int way, String text, String settings, Object lock) {
    return new Reply(
        owner.derive(Native.REPLY, own -> Native.start(way, own, Native.bytes(text), Native.bytes(settings))),
        lock);
  }

  @Override
  public Iterator<String> iterator() {
    return new Iterator<String>() {
      @Override
      public boolean hasNext() {
        while (true) {
          synchronized (lock) {
            if (yielded < text.length())
              return true;
            String piece = Native.text(handle.get(Native::next));
            if (piece == null)
              return false;
            text.append(piece);
          }
        }
      }

      @Override
      public String next() {
        synchronized (lock) {
          if (!hasNext())
            throw new NoSuchElementException();
          String piece = text.substring(yielded);
          yielded = text.length();
          return piece;
        }
      }
    };
  }

  /** Waits for the end, and returns all of the answer. */
  public String finish() {
    for (Iterator<String> pieces = iterator(); pieces.hasNext();) pieces.next();
    return getText();
  }

  /** The answer so far, without reasoning and tool calls. */
  public String getText() {
    synchronized (lock) {
      return text.toString();
    }
  }

  public String getReasoning() {
    return Native.text(locked(Native::reasoning));
  }
  public End getEnd() {
    return End.values()[locked(Native::end)];
  }

  /**
   * An object with the assistant's "message" and its tool calls, the "tokens", their "logprobs" and the
   * "end".
   */
  public String getJson() {
    return Native.text(locked(reply -> Native.json(Native.REPLY, reply)));
  }

  /** Any thread may call it. The reply ends before its next token. */
  public void cancel() {
    handle.cancel();
  }

  /** Any thread may call it. One that is reading the reply then gets an IllegalStateException. */
  @Override
  public void close() {
    handle.close();
  }

  private <T> T locked(LongFunction<T> work) {
    synchronized (lock) {
      return handle.get(work);
    }
  }
}
