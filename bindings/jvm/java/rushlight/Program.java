package rushlight;

import java.nio.ByteBuffer;

/** A checked .pte file, which any number of models and threads may share. It may be closed before those. */
public final class Program implements AutoCloseable {
  final Handle handle;

  public Program(String path) {
    this(Source.file(path));
  }

  /** The data are the .ptd files to look in, if its weights were saved apart. */
  public Program(Source file, Source... data) {
    byte[][] paths = new byte[1 + data.length][];
    ByteBuffer[] buffers = new ByteBuffer[paths.length];
    long[] numbers = new long[3 * paths.length];
    for (int i = 0; i < paths.length; ++i) {
      Source source = i == 0 ? file : data[i - 1];
      paths[i] = Native.bytes(source.path);
      buffers[i] = source.buffer;
      System.arraycopy(source.numbers, 0, numbers, 3 * i, 3);
    }
    handle = new Handle(Native.PROGRAM, Native.open(paths, buffers, numbers), buffers);
  }

  /** That of the native library. */
  public static String getVersion() {
    return Native.text(Native.version());
  }

  @Override
  public void close() {
    handle.close();
  }
}
