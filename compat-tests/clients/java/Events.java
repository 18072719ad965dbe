import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import org.apache.zookeeper.WatchedEvent;
import org.apache.zookeeper.Watcher;

/** A watcher that keeps its events, so that a scenario can expect them in order. */
final class Events implements Watcher {
    private final BlockingQueue<WatchedEvent> states = new LinkedBlockingQueue<>();
    private final BlockingQueue<WatchedEvent> changes = new LinkedBlockingQueue<>();

    @Override
    public void process(WatchedEvent event) {
        (event.getType() == Event.EventType.None ? states : changes).add(event);
    }

    void expect(Event.KeeperState state) throws InterruptedException {
        Expect.equal(state, next(states).getState());
    }

    void expectConnected() throws InterruptedException {
        expect(Event.KeeperState.SyncConnected);
        if (System.getProperty("java.security.auth.login.config") != null) {
            expect(Event.KeeperState.SaslAuthenticated);
        }
    }

    void expect(Event.EventType type, String path) throws InterruptedException {
        WatchedEvent event = next(changes);
        Expect.equal(type + " " + path, event.getType() + " " + event.getPath());
    }

    private static WatchedEvent next(BlockingQueue<WatchedEvent> queue) throws InterruptedException {
        WatchedEvent event = queue.poll(30, TimeUnit.SECONDS);
        if (event == null) {
            throw new AssertionError("no event arrived");
        }
        return event;
    }
}
