package rushlight;

/** Any failure of Rushlight's. After one, a model is still usable. */
public final class RushlightException extends RuntimeException {
  private static final long serialVersionUID = 1;

  /** In the order of rushlight/c.h. */
  public enum Kind {
    FAILURE,
    /** A valid file that needs something this build lacks. */
    UNSUPPORTED,
    /** A damaged file, or one of another kind. */
    FORMAT,
    /** Arguments that the model does not accept. */
    INPUT
  }

  private final Kind kind;

  RushlightException(Kind kind, String message) {
    super(message);
    this.kind = kind;
  }

  /** For the native library. */
  RushlightException(int status, byte[] message) {
    this(Kind.values()[status - 1], Native.text(message));
  }

  static RushlightException input(String message) {
    return new RushlightException(Kind.INPUT, message);
  }

  public Kind getKind() {
    return kind;
  }
}
