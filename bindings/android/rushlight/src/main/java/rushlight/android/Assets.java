package rushlight.android;

import android.content.res.AssetFileDescriptor;
import android.content.res.AssetManager;
import java.io.IOException;
import rushlight.Program;
import rushlight.Source;

public final class Assets {
  private Assets() {}

  /** The app must store it uncompressed: `androidResources { noCompress += "pte" }`. */
  public static Program open(AssetManager assets, String name) throws IOException {
    try (AssetFileDescriptor asset = assets.openFd(name)) {
      int descriptor = asset.getParcelFileDescriptor().getFd();
      return new Program(Source.descriptor(descriptor, asset.getStartOffset(), asset.getLength()));
    }
  }
}
