import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.Arrays;
import rushlight.Image;
import rushlight.LanguageModel;
import rushlight.Program;
import rushlight.Reply;
import rushlight.RushlightException;
import rushlight.Task;
import rushlight.Transcript;

/** Prints a line of JSON for each use of a task that test_tasks.py lists. */
public final class TaskDriver {
  private TaskDriver() {}

  static Task load(String name) {
    try (Program program = new Program(name + ".pte")) {
      return new Task(program);
    }
  }

  public static void main(String[] arguments) throws Exception {
    String[] texts = {"Größe 🎈 of the list", "A name is bound."};
    Image image = new Image(Files.readAllBytes(Paths.get("pixels")), 30, 40, 4);
    ByteBuffer sound =
        ByteBuffer.wrap(Files.readAllBytes(Paths.get("samples"))).order(ByteOrder.nativeOrder());
    float[] samples = new float[sound.capacity() / 4];
    sound.asFloatBuffer().get(samples);

    System.out.println(Arrays.deepToString(load("embedder").embed(texts, "query")));
    System.out.println(Arrays.toString(load("embedder").rank("name", texts)));
    System.out.println(load("token_classifier").classify(texts[0]));
    System.out.println(load("image_classifier").classify(image));
    try (Task task = load("ctc"); Transcript transcript = task.transcribe(samples, 0, 1, null)) {
      Transcript.Segment first = transcript.iterator().next();
      if (!transcript.format("text").contains(first.text))
        throw new AssertionError();
      System.out.println(
          Arrays.asList(first.start, first.end, '"' + first.text + '"', transcript.getProgress()));
    }
    try (Task task = load("vision_language"); LanguageModel model = task.openLanguageModel();
         Reply reply = task.generate("What?", "{\"max_tokens\": 6}", image)) {
      reply.forEach(piece -> {});
      System.out.println(reply.getJson());
      try {
        task.embed(texts, null);
      } catch (RushlightException error) {
        System.out.println(
            Arrays.asList(task.can("generate") && model.getContext() > 0, '"' + error.getMessage() + '"'));
      }
    }
  }
}
