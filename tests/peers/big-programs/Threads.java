import java.nio.ByteBuffer;
import java.util.stream.IntStream;

/** Threads, native buffers, the garbage collector, and faults that the JVM handles by signal. */
public class Threads {
    static int recurse(int depth) {
        return recurse(depth + 1) + 1;
    }

    public static void main(String[] arguments) throws Exception {
        System.out.println(IntStream.range(0, 2000).parallel()
                .mapToLong(n -> ByteBuffer.allocateDirect(4096).putLong(0, n).getLong(0)).sum());
        int caught = 0;
        for (int i = 0; i < 200000; i++) {
            try {
                (i % 1000 == 0 ? null : "text" + i).length();
            } catch (NullPointerException expected) {
                caught++;
            }
        }
        try {
            recurse(0);
        } catch (StackOverflowError expected) {
            caught++;
        }
        System.gc();
        System.out.println(caught + " " + new ProcessBuilder("true").start().waitFor());
    }
}
