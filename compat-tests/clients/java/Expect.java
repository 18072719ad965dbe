import java.util.Objects;
import org.apache.zookeeper.KeeperException;

/** Checks that throw when they fail. */
final class Expect {
    private Expect() {}

    interface Call {
        void run() throws Exception;
    }

    static void equal(Object expected, Object actual) {
        if (!Objects.equals(expected, actual)) {
            throw new AssertionError("expected " + expected + ", got " + actual);
        }
    }

    static KeeperException refused(KeeperException.Code code, Call call) throws Exception {
        try {
            call.run();
        } catch (KeeperException error) {
            equal(code, error.code());
            return error;
        }
        throw new AssertionError("expected " + code + ", got success");
    }
}
