package rushlight;

import java.util.Objects;

public final class Image {
  final byte[] content;
  final int[] sizes;

  /** Rows of pixels, whose channels are grey, grey and alpha, RGB or RGBA. */
  public Image(byte[] pixels, int height, int width, int channels) {
    content = Objects.requireNonNull(pixels);
    sizes = new int[] {height, width, channels};
  }

  /** From the content of a PNG or JPEG file, in a build that reads those. */
  public static Image decode(byte[] file) {
    return new Image(file, 0, 0, 0);
  }
}
