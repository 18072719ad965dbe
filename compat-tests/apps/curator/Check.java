import java.time.Duration;
import java.time.Instant;
import java.util.concurrent.Callable;

/** Checks that throw when they fail. */
final class Check {
    private static final Duration PATIENCE = Duration.ofSeconds(60);
    private static final long POLL_MS = 10;

    private Check() {}

    static void that(boolean holds, String what) {
        if (!holds) {
            throw new AssertionError("it is not true that " + what);
        }
    }

    static <T> void becomes(T expected, Callable<T> actual) throws Exception {
        try {
            eventually("the two become equal", () -> expected.equals(actual.call()));
        } catch (AssertionError timeout) {
            throw new AssertionError("expected " + expected + ", got " + actual.call(), timeout);
        }
    }

    static void eventually(String what, Callable<Boolean> condition) throws Exception {
        var deadline = Instant.now().plus(PATIENCE);
        while (!condition.call()) {
            that(Instant.now().isBefore(deadline), what);
            Thread.sleep(POLL_MS);
        }
    }
}
