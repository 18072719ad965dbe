import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.recipes.locks.InterProcessReadWriteLock;

/** Readers share the lock with each other, and never with a writer. */
final class ReadWriteLock extends Exclusive {
    private final AtomicInteger readers = new AtomicInteger();
    private final AtomicInteger mostReaders = new AtomicInteger();

    @Override
    public Round join(CuratorFramework client) {
        var lock = new InterProcessReadWriteLock(client, "/lock");
        return number -> {
            if (ThreadLocalRandom.current().nextInt(3) == 0) {
                lock.writeLock().acquire();
                Check.that(readers.get() == 0, "no reader is beside a writer");
                visit(client);
                lock.writeLock().release();
            } else {
                lock.readLock().acquire();
                mostReaders.accumulateAndGet(readers.incrementAndGet(), Math::max);
                Check.that(inside.get() == 0, "no writer is beside a reader");
                checkTally(client);
                readers.decrementAndGet();
                lock.readLock().release();
            }
        };
    }

    @Override
    public void judge(CuratorFramework judge, int disconnections) throws Exception {
        super.judge(judge, disconnections);
        Check.that(mostReaders.get() > 1, "readers shared the lock");
    }
}
