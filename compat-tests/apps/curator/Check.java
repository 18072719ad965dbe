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

    static void eventually(String what, Callable<Boolean> condition) throws Exception {
        var deadline = Instant.now().plus(PATIENCE);
        while (!condition.call()) {
            that(Instant.now().isBefore(deadline), what);
            Thread.sleep(POLL_MS);
        }
    }
}
