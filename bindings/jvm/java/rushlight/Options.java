package rushlight;

/** For loading a model. A zero gives the default. */
public final class Options {
  private int threads;
  private long memoryLimit;
  private long loopBudget;
  private int gpu;

  /** By default one for each fast core, up to 8. */
  public Options threads(int count) {
    threads = count;
    return this;
  }

  /** The most bytes of state and working memory that the model may take. */
  public Options memoryLimit(long bytes) {
    memoryLimit = bytes;
    return this;
  }

  /** How many times one run may go round its loops. */
  public Options loopBudget(long rounds) {
    loopBudget = rounds;
    return this;
  }

  /** Which GPU runs a program for the target vulkan. They count from 0, with the best first. */
  public Options gpu(int number) {
    gpu = number;
    return this;
  }

  long load(int kind, long program, long draft) {
    return Native.load(kind, program, draft, threads, memoryLimit, loopBudget, gpu);
  }
}
