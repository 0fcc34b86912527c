package rushlight;

import java.util.function.LongConsumer;
import java.util.function.LongFunction;

/** A native object. If it is closed while in use, its work is cancelled, and its last user frees it. */
final class Handle {
  /** The memory that the program was opened from, which must outlive all that is made of it. */
  final Object memory;
  private final int kind;
  private final long pointer;
  private int users;
  private boolean isClosed;

  Handle(int kind, long pointer, Object memory) {
    this.kind = kind;
    this.pointer = pointer;
    this.memory = memory;
  }

  <T> T get(LongFunction<T> work) {
    synchronized (this) {
      if (isClosed)
        throw new IllegalStateException("it is closed");
      ++users;
    }
    try {
      return work.apply(pointer);
    } finally {
      synchronized (this) {
        if (--users == 0 && isClosed)
          Native.free(kind, pointer);
      }
    }
  }

  void use(LongConsumer work) {
    get(own -> {
      work.accept(own);
      return null;
    });
  }

  Handle derive(int newKind, LongFunction<Long> make) {
    return new Handle(newKind, get(make), memory);
  }

  synchronized void cancel() {
    if (!isClosed)
      Native.cancel(kind, pointer);
  }

  synchronized void close() {
    if (isClosed)
      return;
    cancel();
    isClosed = true;
    if (users == 0)
      Native.free(kind, pointer);
  }
}
