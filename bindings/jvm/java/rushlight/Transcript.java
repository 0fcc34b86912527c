package rushlight;

import java.util.Iterator;
import java.util.NoSuchElementException;

/** Yields its segments as they are recognised. */
public final class Transcript implements Iterable<Transcript.Segment>, AutoCloseable {
  public static final class Segment {
    /** In seconds. */
    public final double start, end;
    public final String text;

    private Segment(double[] times, String text) {
      start = times[0];
      end = times[1];
      this.text = text;
    }
  }

  private final Handle handle;

  Transcript(Handle handle) {
    this.handle = handle;
  }

  @Override
  public Iterator<Segment> iterator() {
    return new Iterator<Segment>() {
      private int index;

      @Override
      public boolean hasNext() {
        return segment(index) != null;
      }

      @Override
      public Segment next() {
        if (!hasNext())
          throw new NoSuchElementException();
        return segment(index++);
      }
    };
  }

  /** So far, from 0 to 1. */
  public synchronized double getProgress() {
    return handle.get(Native::progress);
  }

  /** Hears the rest, and gives all of it as "text", "json", "srt" or "vtt". */
  public String format(String name) {
    segment(Integer.MAX_VALUE);
    synchronized (this) {
      return Native.text(handle.get(own -> Native.format(own, Native.bytes(name))));
    }
  }

  @Override
  public void close() {
    handle.close();
  }

  /** Null if all has been heard, and there are not so many. */
  private Segment segment(int index) {
    double[] times = new double[2];
    for (boolean goesOn = true;;) {
      synchronized (this) {
        String text = Native.text(handle.get(own -> Native.segment(own, index, times)));
        if (text != null || !goesOn)
          return text == null ? null : new Segment(times, text);
        goesOn = handle.get(Native::hear);
      }
    }
  }
}
