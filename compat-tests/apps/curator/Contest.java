import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicIntegerArray;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.state.ConnectionState;
import org.apache.curator.framework.state.SessionConnectionStateErrorPolicy;
import org.apache.curator.retry.RetryForever;

/** Several sessions that use one recipe as fast as they can. */
public final class Contest {
    static final ExecutorService THREADS = Executors.newCachedThreadPool();
    private static final int CONTENDERS = 5;

    private final List<CuratorFramework> clients = new ArrayList<>();
    private final List<Future<?>> runs = new ArrayList<>();
    private final AtomicIntegerArray rounds = new AtomicIntegerArray(CONTENDERS);
    private final AtomicInteger disconnections = new AtomicInteger();
    private final AtomicInteger lostSessions = new AtomicInteger();
    private volatile boolean finishing;
    private Recipe recipe;

    public static void main(String[] arguments) throws Exception {
        Remote.serve(new Contest());
    }

    /** A session under the node that is named for the recipe. */
    static CuratorFramework connect(String servers, String namespace) {
        var client = CuratorFrameworkFactory.builder()
                .connectString(servers)
                .namespace(namespace)
                .retryPolicy(new RetryForever(50))
                // A leader stays one for as long as its session lasts.
                .connectionStateErrorPolicy(new SessionConnectionStateErrorPolicy())
                .build();
        client.start();
        return client;
    }

    public void start(String servers, String name) throws Exception {
        recipe = (Recipe) Class.forName(name).getDeclaredConstructor().newInstance();
        var plays = new ArrayList<Recipe.Round>();
        while (clients.size() < CONTENDERS) {
            var client = connect(servers, name);
            client.getConnectionStateListenable().addListener((same, state) -> count(state));
            clients.add(client);
            plays.add(recipe.join(client));
        }
        for (var round : plays) {
            int contender = runs.size();
            runs.add(THREADS.submit(() -> {
                while (!finishing) {
                    round.play(rounds.get(contender));
                    rounds.incrementAndGet(contender);
                }
                return null;
            }));
        }
    }

    private void count(ConnectionState state) {
        if (state == ConnectionState.SUSPENDED) {
            disconnections.incrementAndGet();
        } else if (state == ConnectionState.LOST) {
            lostSessions.incrementAndGet();
        }
    }

    /** Returns when every contender has played so many more rounds. */
    public void awaitRounds(int more) throws Exception {
        for (int each = 0; each < CONTENDERS; each++) {
            int contender = each;
            int goal = rounds.get(contender) + more;
            Check.eventually("contender " + contender + " makes progress", () -> {
                for (var run : runs) {
                    if (run.isDone()) {
                        run.get();
                    }
                }
                return rounds.get(contender) >= goal;
            });
        }
    }

    public void finish() throws Exception {
        finishing = true;
        for (var run : runs) {
            run.get();
        }
        Check.that(disconnections.get() > 0, "the contenders were disconnected");
        Check.that(lostSessions.get() == 0, "every session survived");
        var first = clients.get(0);
        var servers = first.getZookeeperClient().getCurrentConnectionString();
        try (var judge = connect(servers, first.getNamespace())) {
            // A write makes the reads that follow it fresh.
            judge.create().forPath("/judged");
            recipe.judge(judge, disconnections.get());
        }
        clients.forEach(CuratorFramework::close);
    }
}
