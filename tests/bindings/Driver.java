import java.io.FileDescriptor;
import java.io.FileInputStream;
import java.lang.reflect.Field;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import rushlight.*;

/** Does what test_jvm.py asks, and prints lines for it to check. */
public final class Driver {
  public static void main(String[] arguments) throws Exception {
    Driver.class.getDeclaredMethod(arguments[0], Path.class).invoke(null, Path.of(arguments[1]));
  }

  static ByteBuffer direct(byte[] bytes) {
    return ByteBuffer.allocateDirect(bytes.length).put(bytes).flip();
  }
  static Program open(Path folder, String name) {
    return new Program(folder.resolve(name).toString());
  }

  static void show(Runnable work) {
    try {
      work.run();
      System.out.println("no failure");
    } catch (RushlightException failure) {
      System.out.println(failure.getKind() + " " + failure.getMessage());
    } catch (IllegalStateException failure) {
      System.out.println(failure.getMessage());
    }
  }

  /** Each line of cases.txt has a name, and the sizes of each input. The sources take turns. */
  static void results(Path folder) throws Exception {
    Field number = FileDescriptor.class.getDeclaredField("fd");
    number.setAccessible(true);
    int turn = 0;
    for (String line : Files.readAllLines(folder.resolve("cases.txt"))) {
      String[] parts = line.split(";", -1);
      Path path = folder.resolve(parts[0] + ".pte"), data = folder.resolve(parts[0] + ".ptd");
      Model model;
      try (FileInputStream file = new FileInputStream(path.toFile())) {
        Source[] sources = {Source.file(path.toString()),
            Source.descriptor(number.getInt(file.getFD()), 0, Files.size(path)),
            Source.buffer(file.getChannel().map(FileChannel.MapMode.READ_ONLY, 0, Files.size(path)))};
        Source[] weights = Files.exists(data) ? new Source[] {Source.buffer(direct(Files.readAllBytes(data)))}
                                              : new Source[0];
        try (Program program = new Program(sources[turn++ % 3], weights)) {
          model = new Model(program);
        }
      }
      if (turn % 3 == 0)
        System.gc();
      List<Tensor> inputs = new ArrayList<>();
      for (Port port : model.inputs(model.getMethods().get(0))) {
        long[] shape = Arrays.stream(parts[1 + inputs.size()].split(" "))
                           .filter(size -> !size.isEmpty())
                           .mapToLong(Long::parseLong)
                           .toArray();
        inputs.add(new Tensor(
            port.getDtype(), direct(Files.readAllBytes(folder.resolve(parts[0] + inputs.size()))), shape));
      }
      List<Tensor> outputs = new ArrayList<>(model.run(null, inputs));
      // A second run would overwrite a result that was only a view.
      outputs.addAll(model.run(null, inputs));
      model.close();
      for (Tensor output : outputs) {
        byte[] bytes = new byte[output.getBytes().remaining()];
        output.getBytes().get(bytes);
        System.out.println(output.getDtype() + ";" + Arrays.toString(output.getShape()) + ";"
            + java.util.HexFormat.of().formatHex(bytes));
      }
    }
  }

  static void replies(Path folder) {
    try (Program program = open(folder, "模型 chät.pte");
         LanguageModel model = new LanguageModel(program, new Options().threads(1), program);
         Chat chat = model.chat("Größe 🎈", false)) {
      String settings = "{\"max_tokens\": 9, \"temperature\": 1, \"seed\": 3}";
      int[] tokens = model.encode("a🎈\0", false);
      System.out.println(
          Arrays.toString(tokens) + " " + model.decode(tokens).equals("a🎈\0") + " " + model.getContext());
      String messages = "[{\"role\": \"user\", \"content\": \"🎈\"}]";
      for (Reply reply : List.of(model.generate("🎈", settings), model.generateMessages(messages, settings),
               model.complete("🎈", settings), model.complete(tokens, settings), chat.send("🎈", settings))) {
        String streamed = String.join("", reply);
        System.out.println(streamed.equals(reply.finish()) + " " + reply.getEnd() + " " + reply.getJson());
        reply.close();
      }
      chat.save(folder.resolve("kept").toString(), true);
      try (Chat other = model.chat(null, false)) {
        other.restore(folder.resolve("kept").toString());
        System.out.println(other.getJson());
      }
    }
  }

  static void faults(Path folder) {
    Model model = new Model(open(folder, "counter.pte"));
    Tensor one = Tensor.of(new float[] {1}, 1);
    show(() -> open(folder, "cut.pte"));
    show(() -> open(folder, "absent.pte"));
    show(() -> model.run(Tensor.of(new long[] {1}, 1)));
    show(() -> model.run(Tensor.of(new float[] {1, 2}, 2)));
    show(() -> model.run(one, one));
    show(() -> model.run("backward", List.of(one)));
    show(() -> Tensor.of(new float[] {1}, 3));
    show(() -> Tensor.zeros(DType.INT8, 1L << 32, 1L << 32));
    show(() -> new Tensor(DType.INT8, ByteBuffer.allocate(1), 1));
    LanguageModel language = new LanguageModel(open(folder, "模型 chät.pte"));
    show(() -> language.generate("a", "{\"stops\": 1}"));
    show(() -> language.generate("a\0b", null));
    show(() -> language.generate("\ud800", null));
    show(() -> language.generate(null, null));
    Tensor out = Tensor.zeros(DType.FLOAT32, 1);
    model.run(one);
    model.run(null, List.of(one), List.of(out));
    model.reset();
    System.out.println(out.getFloats().get(0) + " " + model.run(one).get(0).getFloats().get(0));
    model.close();
    model.close();
    show(() -> model.run(one));
  }

  /** Neither of the two would ever end. */
  static void closing(Path folder) throws Exception {
    Model model = new Model(open(folder, "loop.pte"), new Options().loopBudget(Long.MAX_VALUE));
    LanguageModel language = new LanguageModel(open(folder, "endless.pte"));
    Reply cancelled = language.complete("a", null), closed = language.complete("a", null);
    language.close();
    Runnable[][] pairs = {{() -> model.run(Tensor.of(new float[] {1}, 1)), model::close},
        {cancelled::finish, cancelled::cancel}, {closed::finish, closed::close}};
    for (Runnable[] pair : pairs) {
      CompletableFuture<Void> work = CompletableFuture.runAsync(() -> show(pair[0]));
      Thread.sleep(300);
      pair[1].run();
      work.get();
    }
    System.out.println(cancelled.getEnd());
  }

  static void leaks(Path folder) throws Exception {
    Tensor x = Tensor.of(new float[] {1}, 1);
    for (int round = 1; round <= 12_000; ++round) {
      try (Program program = open(folder, "counter.pte");
           Model model = new Model(program, new Options().threads(1))) {
        model.run(null, List.of(x), List.of(x));
      }
      if (round % 20 == 0) {
        try (Program program = open(folder, "模型 chät.pte");
             LanguageModel model = new LanguageModel(program, new Options().threads(1));
             Chat chat = model.chat(null, false); Reply reply = chat.send("a", "{\"max_tokens\": 1}")) {
          reply.finish();
          reply.getJson();
        }
      }
      if (round % 10_000 == 2000) {
        System.gc();
        System.out.println(Files.readString(Path.of("/proc/self/statm")).split(" ")[1]);
      }
    }
  }
}
