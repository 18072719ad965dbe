import java.util.concurrent.FutureTask;
import java.util.concurrent.LinkedBlockingQueue;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.recipes.leader.LeaderSelector;
import org.apache.curator.framework.recipes.leader.LeaderSelectorListenerAdapter;

/** A round is one term as the leader. */
final class Selector extends Exclusive {
    @Override
    public Round join(CuratorFramework client) {
        var terms = new LinkedBlockingQueue<FutureTask<Void>>();
        var selector = new LeaderSelector(client, "/selector", new LeaderSelectorListenerAdapter() {
            @Override
            public void takeLeadership(CuratorFramework leader) {
                var term = terms.poll();
                if (term != null) {
                    term.run();
                }
            }
        });
        selector.autoRequeue();
        selector.start();
        return number -> {
            var term = new FutureTask<Void>(() -> {
                visit(client);
                return null;
            });
            terms.put(term);
            term.get();
        };
    }
}
