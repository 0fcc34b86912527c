package rushlight;

import java.util.Arrays;

/** An input or output of a method. */
public final class Port {
  private static final int FACTS = 5;

  private final String name;
  private final long[] facts = new long[FACTS + Tensor.MAX_RANK];

  Port(long model, byte[] method, boolean isInput, int index) {
    name = Native.text(Native.port(model, method, isInput, index, facts));
  }

  public String getName() {
    return name;
  }
  public DType getDtype() {
    return DType.of(facts[0]);
  }

  /** Of a quantized port, whose integer q stands for (q - zeroPoint) * scale. Any other has a scale of 0. */
  public float getScale() {
    return Float.intBitsToFloat((int) facts[1]);
  }
  public int getZeroPoint() {
    return (int) facts[2];
  }

  /** Whether it is an input that the method writes to. */
  public boolean isMutated() {
    return facts[3] != 0;
  }

  /** A size that varies between calls is -1. */
  public long[] getShape() {
    return Arrays.copyOfRange(facts, FACTS, FACTS + (int) facts[4]);
  }
}
