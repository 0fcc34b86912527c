package rushlight;

import java.io.File;
import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Locale;

/** Loads the native library from the jar if that has one for this system, and else as the system does. */
final class Loader {
  private static final String PREFIX = "rushlight-jni";
  private static final long DAY = 24 * 60 * 60 * 1000;

  private Loader() {}

  /** Windows deletes no library that is loaded, so each process leaves its copy to a later one. */
  private static void deleteOldCopies(File temporary, String file) {
    File[] folders = temporary.listFiles((parent, name) -> name.startsWith(PREFIX));
    for (File folder : folders == null ? new File[0] : folders) {
      if (folder.lastModified() < System.currentTimeMillis() - DAY && new File(folder, file).delete())
        folder.delete();
    }
  }

  static void load(String name) {
    String system = System.getProperty("os.name").split(" ")[0].toLowerCase(Locale.ROOT);
    String machine = System.getProperty("os.arch").replace("amd64", "x86_64");
    String file = System.mapLibraryName(name);
    try (InputStream packed = Loader.class.getResourceAsStream(system + "-" + machine + "/" + file)) {
      if (packed == null) {
        System.loadLibrary(name);
        return;
      }
      Path folder = Files.createTempDirectory(PREFIX);
      File copy = folder.resolve(file).toFile();
      folder.toFile().deleteOnExit();
      copy.deleteOnExit();
      Files.copy(packed, copy.toPath());
      System.load(copy.getAbsolutePath());
      if (system.equals("windows"))
        deleteOldCopies(folder.getParent().toFile(), file);
    } catch (IOException failure) {
      throw new UnsatisfiedLinkError("cannot unpack " + file + " into java.io.tmpdir: " + failure);
    }
  }
}
