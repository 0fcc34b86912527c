package rushlight;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.FloatBuffer;
import java.nio.LongBuffer;
import java.util.Arrays;

/** Row-major elements in a direct buffer, which a model reads and writes in place. */
public final class Tensor {
  static final int MAX_RANK = 12;

  final DType dtype;
  final ByteBuffer bytes;
  final long[] shape;

  /** Views what remains of the buffer, in the machine's byte order. */
  public Tensor(DType dtype, ByteBuffer buffer, long... shape) {
    this.dtype = dtype;
    this.shape = shape.clone();
    bytes = buffer.slice();
    if (!bytes.isDirect() || bytes.isReadOnly())
      throw RushlightException.input("a tensor's buffer must be direct and writable");
    int wanted = byteCount(dtype, this.shape);
    if (bytes.capacity() != wanted)
      throw RushlightException.input("the shape " + Arrays.toString(shape) + " takes " + wanted
          + " bytes, and the buffer has " + bytes.capacity());
  }

  public static Tensor zeros(DType dtype, long... shape) {
    return new Tensor(dtype, ByteBuffer.allocateDirect(byteCount(dtype, shape)), shape);
  }

  /** Copies the values. */
  public static Tensor of(float[] values, long... shape) {
    ByteBuffer buffer = ByteBuffer.allocateDirect(byteCount(DType.FLOAT32, values.length));
    buffer.order(ByteOrder.nativeOrder()).asFloatBuffer().put(values);
    return new Tensor(DType.FLOAT32, buffer, shape);
  }

  /** Copies the values. */
  public static Tensor of(long[] values, long... shape) {
    ByteBuffer buffer = ByteBuffer.allocateDirect(byteCount(DType.INT64, values.length));
    buffer.order(ByteOrder.nativeOrder()).asLongBuffer().put(values);
    return new Tensor(DType.INT64, buffer, shape);
  }

  public DType getDtype() {
    return dtype;
  }
  public long[] getShape() {
    return shape.clone();
  }

  /** A view of the elements. */
  public ByteBuffer getBytes() {
    return bytes.duplicate().order(ByteOrder.nativeOrder());
  }
  public FloatBuffer getFloats() {
    return bytesOf(DType.FLOAT32).asFloatBuffer();
  }
  public LongBuffer getLongs() {
    return bytesOf(DType.INT64).asLongBuffer();
  }

  private ByteBuffer bytesOf(DType wanted) {
    if (dtype != wanted)
      throw RushlightException.input("the tensor is " + dtype + ", and not " + wanted);
    return getBytes();
  }

  private static int byteCount(DType dtype, long... shape) {
    // A double cannot overflow here, and is exact for any count that passes.
    double count = dtype.bytes;
    for (long size : shape) count *= size < 0 ? Double.NaN : size;
    if (shape.length > MAX_RANK || !(count <= Integer.MAX_VALUE))
      throw RushlightException.input("no buffer can have the shape " + Arrays.toString(shape));
    return (int) count;
  }
}
