import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.recipes.queue.DistributedQueue;
import org.apache.curator.framework.recipes.queue.QueueBuilder;
import org.apache.curator.framework.recipes.queue.QueueConsumer;
import org.apache.curator.framework.recipes.queue.QueueSerializer;
import org.apache.curator.framework.state.ConnectionState;

/** Every item is delivered, and twice only if its put was repeated. */
final class Queue implements Recipe, QueueConsumer<String>, QueueSerializer<String> {
    private static final String ITEMS = "/items";
    /** Keeps the producers from running away from the consumers. */
    private static final int BACKLOG = 20;

    private final List<CuratorFramework> clients = new ArrayList<>();
    private final Set<String> undelivered = ConcurrentHashMap.newKeySet();
    private final AtomicInteger repeats = new AtomicInteger();

    private DistributedQueue<String> open(CuratorFramework client) throws Exception {
        var queue = QueueBuilder.builder(client, this, this, ITEMS).lockPath("/locks").buildQueue();
        queue.start();
        return queue;
    }

    @Override
    public Round join(CuratorFramework client) throws Exception {
        clients.add(client);
        var queue = open(client);
        return number -> {
            Check.eventually("the consumers keep up", () -> undelivered.size() < BACKLOG);
            String item = UUID.randomUUID().toString();
            undelivered.add(item);
            queue.put(item);
            Check.that(queue.flushPuts(1, TimeUnit.MINUTES), "the put ends");
        };
    }

    @Override
    public void consumeMessage(String item) {
        if (!undelivered.remove(item)) {
            repeats.incrementAndGet();
        }
    }

    @Override
    public void judge(CuratorFramework judge, int disconnections) throws Exception {
        // A consumer that repeats the creation of an item's lock takes it for another's, and the
        // item then waits for the end of that session. Closing may interrupt a delivery.
        int repeatedPuts = repeats.get();
        clients.forEach(CuratorFramework::close);
        open(judge);
        Check.eventually("the queue drains", () -> judge.getChildren().forPath(ITEMS).isEmpty());
        Check.that(undelivered.isEmpty(), undelivered + " were delivered");
        Check.that(repeatedPuts <= disconnections, repeatedPuts + " repeats have a reason");
    }

    @Override
    public void stateChanged(CuratorFramework client, ConnectionState state) {}

    @Override
    public byte[] serialize(String item) {
        return item.getBytes();
    }

    @Override
    public String deserialize(byte[] bytes) {
        return new String(bytes);
    }
}
