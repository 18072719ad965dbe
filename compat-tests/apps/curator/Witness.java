import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.leader.LeaderLatch;
import org.apache.curator.framework.recipes.leader.LeaderLatchListener;
import org.apache.curator.retry.RetryNTimes;

/** Sessions that share a LeaderLatch, and note all that Curator's listeners tell them. */
public final class Witness {
    private final List<CuratorFramework> clients = new ArrayList<>();
    private final List<String> reports = new CopyOnWriteArrayList<>();

    public static void main(String[] arguments) throws Exception {
        Remote.serve(new Witness());
    }

    /** Returns once the session is in line. By default, a latch gives up at a disconnection. */
    public void join(String server, String name) throws Exception {
        var client = CuratorFrameworkFactory.builder()
                .connectString(server)
                .ensembleTracker(false)
                .retryPolicy(new RetryNTimes(0, 0))
                .build();
        client.getConnectionStateListenable()
                .addListener((same, state) -> reports.add(name + " " + state));
        client.start();
        Check.eventually(name + " connects", () -> reports.contains(name + " CONNECTED"));
        clients.add(client);

        var latch = new LeaderLatch(client, "/witnessed-latch", name);
        latch.addListener(new LeaderLatchListener() {
            @Override
            public void isLeader() {
                reports.add(name + " leads");
            }

            @Override
            public void notLeader() {
                reports.add(name + " no longer leads");
            }
        });
        latch.start();
        Check.eventually(name + " is in line", () -> latch.getOurPath() != null);
    }

    /** Each session writes once, with no retry. */
    public void write() throws Exception {
        for (var client : clients) {
            client.setData().forPath("/witnessed-latch");
        }
    }

    public List<String> reports() {
        return reports;
    }
}
