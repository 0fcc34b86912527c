package rushlight;

import java.nio.ByteBuffer;
import java.util.Objects;

/** Where a file is. */
public final class Source {
  final String path;
  final ByteBuffer buffer;
  /** The descriptor, the offset and the size. */
  final long[] numbers;

  private Source(String path, ByteBuffer buffer, long... numbers) {
    this.path = path;
    this.buffer = buffer;
    this.numbers = numbers;
  }

  public static Source file(String path) {
    return new Source(Objects.requireNonNull(path), null, 0, 0, 0);
  }

  /** What remains of a direct buffer, which must not change from now on. */
  public static Source buffer(ByteBuffer buffer) {
    if (!buffer.isDirect())
      throw RushlightException.input("the buffer must be direct");
    return new Source(null, buffer.slice(), -1, 0, buffer.remaining());
  }

  /** Part of an open file, such as an app's asset, which may be closed once the program is open. */
  public static Source descriptor(int descriptor, long offset, long size) {
    return new Source(null, null, descriptor, offset, size);
  }
}
