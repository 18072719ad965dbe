import java.util.concurrent.atomic.AtomicInteger;
import org.apache.curator.framework.CuratorFramework;

/** Recipes that admit one contender at a time, who sees all that the earlier ones wrote. */
abstract class Exclusive implements Recipe {
    private static final String TALLY = "/tally";

    final AtomicInteger inside = new AtomicInteger();
    private final AtomicInteger visits = new AtomicInteger();

    /** Adds one to a node, with nothing but the recipe to prevent a lost update. */
    final void visit(CuratorFramework client) throws Exception {
        Check.that(inside.incrementAndGet() == 1, "the holder is alone");
        checkTally(client);
        byte[] next = Integer.toString(visits.incrementAndGet()).getBytes();
        client.create().orSetData().forPath(TALLY, next);
        inside.decrementAndGet();
    }

    final void checkTally(CuratorFramework client) throws Exception {
        boolean exists = client.checkExists().forPath(TALLY) != null;
        int tally = exists ? Integer.parseInt(new String(client.getData().forPath(TALLY))) : 0;
        Check.that(tally == visits.get(), "the tally of " + tally + " is " + visits);
    }

    @Override
    public void judge(CuratorFramework judge, int disconnections) throws Exception {
        checkTally(judge);
    }
}
