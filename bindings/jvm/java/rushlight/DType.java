package rushlight;

/** The type of a tensor's elements. */
public enum DType {
  UINT8(0, 1),
  INT8(1, 1),
  INT16(2, 2),
  INT32(3, 4),
  INT64(4, 8),
  FLOAT16(5, 2),
  FLOAT32(6, 4),
  FLOAT64(7, 8),
  COMPLEX64(9, 8),
  BOOL(11, 1),
  BFLOAT16(15, 2),
  UINT16(27, 2);

  final int code;
  final int bytes;

  DType(int code, int bytes) {
    this.code = code;
    this.bytes = bytes;
  }

  static DType of(long code) {
    for (DType type : values()) {
      if (type.code == code)
        return type;
    }
    throw new RushlightException(RushlightException.Kind.UNSUPPORTED, "there is no type " + code);
  }
}
