import java.util.concurrent.atomic.AtomicInteger;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.recipes.locks.InterProcessSemaphoreV2;

/** All the leases get used, no more are given out, and none leaks. */
final class Semaphore implements Recipe {
    private static final int LEASES = 2;
    /** Longer than it takes to get a lease, so that the others have to wait for one. */
    private static final long HOLD_MS = 30;

    private final AtomicInteger holders = new AtomicInteger();
    private final AtomicInteger mostHolders = new AtomicInteger();

    private static InterProcessSemaphoreV2 semaphore(CuratorFramework client) {
        return new InterProcessSemaphoreV2(client, "/semaphore", LEASES);
    }

    @Override
    public Round join(CuratorFramework client) {
        var semaphore = semaphore(client);
        return number -> {
            var lease = semaphore.acquire();
            mostHolders.accumulateAndGet(holders.incrementAndGet(), Math::max);
            Thread.sleep(HOLD_MS);
            holders.decrementAndGet();
            lease.close();
        };
    }

    @Override
    public void judge(CuratorFramework judge, int disconnections) throws Exception {
        Check.that(mostHolders.get() == LEASES, mostHolders + " holders at once are " + LEASES);
        Check.that(semaphore(judge).getParticipantNodes().isEmpty(), "every lease came back");
    }
}
