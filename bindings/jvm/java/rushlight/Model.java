package rushlight;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

/**
 * A program with its own threads, working memory and state. Calls from several threads take turns. A method
 * of null means "forward", or else the only one.
 */
public final class Model implements AutoCloseable {
  private final Handle handle;

  public Model(Program program) {
    this(program, new Options());
  }

  public Model(Program program, Options options) {
    handle = program.handle.derive(Native.MODEL, own -> options.load(Native.MODEL, own, 0));
  }

  public List<String> getMethods() {
    return handle.get(model -> {
      List<String> names = new ArrayList<>();
      for (byte[] name; (name = Native.methodName(model, names.size())) != null;)
        names.add(Native.text(name));
      return names;
    });
  }

  public List<Port> inputs(String method) {
    return ports(method, true);
  }
  public List<Port> outputs(String method) {
    return ports(method, false);
  }

  public List<Tensor> run(Tensor... inputs) {
    return run(null, Arrays.asList(inputs));
  }

  /** The results are new tensors. Only those whose shape varies are copied into them. */
  public List<Tensor> run(String method, List<Tensor> inputs) {
    List<Tensor> outputs = new ArrayList<>();
    for (Port port : outputs(method)) {
      boolean varies = Arrays.stream(port.getShape()).anyMatch(size -> size < 0);
      outputs.add(varies ? null : Tensor.zeros(port.getDtype(), port.getShape()));
    }
    return run(method, inputs, outputs);
  }

  /** Writes to the outputs, and returns them. One that is null is returned as a new tensor. */
  public synchronized List<Tensor> run(String method, List<Tensor> inputs, List<Tensor> outputs) {
    List<Tensor> all = new ArrayList<>(inputs);
    int inputCount = all.size();
    if (all.contains(null))
      throw RushlightException.input("an input is null");
    all.addAll(outputs);
    ByteBuffer[] buffers = new ByteBuffer[all.size()];
    int[] types = new int[all.size()];
    long[][] shapes = new long[all.size()][];
    for (int i = 0; i < all.size(); ++i) {
      if (all.get(i) == null)
        continue;
      buffers[i] = all.get(i).bytes;
      types[i] = all.get(i).dtype.code;
      shapes[i] = all.get(i).shape;
    }
    return handle.get(model -> {
      Native.run(model, Native.bytes(method), inputCount, buffers, types, shapes);
      for (int i = inputCount; i < all.size(); ++i) {
        if (all.get(i) != null)
          continue;
        all.set(i, Tensor.zeros(DType.of(types[i]), shapes[i]));
        if (buffers[i] != null)
          all.get(i).getBytes().put(buffers[i]);
      }
      return new ArrayList<>(all.subList(inputCount, all.size()));
    });
  }

  /** Puts the state back to its exported values, and starts the random numbers again from their seed. */
  public synchronized void reset() {
    handle.use(Native::reset);
  }
  public synchronized void seed(long seed) {
    handle.use(model -> Native.seed(model, seed));
  }

  /** Makes the run in progress on another thread fail before its next step. */
  public void cancel() {
    handle.cancel();
  }

  /** Any thread may call it. A run in progress is cancelled. */
  @Override
  public void close() {
    handle.close();
  }

  private List<Port> ports(String method, boolean isInput) {
    byte[] name = Native.bytes(method);
    return handle.get(model -> {
      List<Port> ports = new ArrayList<>();
      for (int count = Native.countPorts(model, name, isInput); ports.size() < count;)
        ports.add(new Port(model, name, isInput, ports.size()));
      return ports;
    });
  }
}
