import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.recipes.leader.LeaderLatch;

final class Latch extends Exclusive {
    @Override
    public Round join(CuratorFramework client) {
        return number -> {
            try (var latch = new LeaderLatch(client, "/latch")) {
                latch.start();
                latch.await();
                visit(client);
            }
        };
    }
}
