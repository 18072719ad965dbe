import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.recipes.barriers.DistributedBarrier;

/** Each contender holds all the sessions at a barrier. All pass, and none too early. */
final class Barrier implements Recipe {
    private final List<CuratorFramework> clients = new ArrayList<>();

    @Override
    public Round join(CuratorFramework client) {
        String path = "/barrier-" + clients.size();
        clients.add(client);
        var barrier = new DistributedBarrier(client, path);
        return number -> {
            barrier.setBarrier();
            var arrived = new CountDownLatch(clients.size());
            var lifted = new AtomicBoolean();
            var passes = new ArrayList<Future<Boolean>>();
            for (var waiter : clients) {
                passes.add(Contest.THREADS.submit(() -> {
                    // The write makes sure that this session's server knows of the barrier.
                    waiter.setData().forPath(path);
                    arrived.countDown();
                    new DistributedBarrier(waiter, path).waitOnBarrier();
                    return lifted.get();
                }));
            }
            arrived.await();
            // This wakes the waiters for nothing, and gives them time to pass too early.
            client.setData().forPath(path);
            lifted.set(true);
            barrier.removeBarrier();
            for (var pass : passes) {
                Check.that(pass.get(), "a waiter passes only after the barrier is lifted");
            }
        };
    }

    @Override
    public void judge(CuratorFramework judge, int disconnections) throws Exception {
        var names = judge.getChildren().forPath("/");
        Check.that(names.stream().noneMatch(name -> name.startsWith("barrier")), "none is left");
    }
}
