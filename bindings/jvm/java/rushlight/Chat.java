package rushlight;

/** A conversation with its KV cache. A message that is refused leaves it as it was. */
public final class Chat implements AutoCloseable {
  private final Handle handle;

  Chat(Handle handle) {
    this.handle = handle;
  }

  /** The reply joins the chat as it is generated. One that is still under way is cancelled. */
  public synchronized Reply send(String message, String settings) {
    return Reply.start(handle, Native.SEND, message, settings, this);
  }

  /** The same for a JSON list of messages, such as the results of tools. */
  public synchronized Reply sendMessages(String messages, String settings) {
    return Reply.start(handle, Native.SEND_MESSAGES, messages, settings, this);
  }

  /** An object with the "system" prompt, the "turns", and how many of those are "dropped". */
  public synchronized String getJson() {
    return Native.text(handle.get(chat -> Native.json(Native.CHAT, chat)));
  }

  /** With the cache, the file is far larger, and this model goes on without reading the chat again. */
  public synchronized void save(String path, boolean cache) {
    handle.use(chat -> Native.save(chat, Native.bytes(path), cache));
  }
  public synchronized void restore(String path) {
    handle.use(chat -> Native.restore(chat, Native.bytes(path)));
  }

  @Override
  public void close() {
    handle.close();
  }
}
