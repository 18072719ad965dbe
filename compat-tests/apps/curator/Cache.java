import static java.util.stream.Collectors.toSet;

import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.recipes.cache.ChildData;
import org.apache.curator.framework.recipes.cache.CuratorCache;
import org.apache.curator.framework.recipes.cache.CuratorCacheListener;
import org.apache.zookeeper.data.Stat;

/** No cache goes back in time, and each ends up equal to the tree. */
final class Cache implements Recipe {
    private static final String TREE = "/tree";

    private final List<CuratorCache> caches = new ArrayList<>();
    private final List<ChildData> regressions = new CopyOnWriteArrayList<>();

    @Override
    public Round join(CuratorFramework client) throws Exception {
        client.create().orSetData().forPath(TREE);
        String prefix = TREE + "/" + caches.size() + "-";
        var cache = CuratorCache.build(client, TREE);
        caches.add(cache);
        var listener = CuratorCacheListener.builder().forChanges(this::changed).build();
        cache.listenable().addListener(listener);
        cache.start();
        // Nodes are soon left alone, so that no later write repairs an event that was missed.
        return number -> {
            String path = prefix + number;
            client.create().idempotent().forPath(path, "created".getBytes());
            client.setData().forPath(path, "changed".getBytes());
            if (number % 4 != 0) {
                client.delete().idempotent().forPath(path);
            }
            Check.eventually("the cache follows its own session", () ->
                    cache.get(path).isPresent() == (number % 4 == 0));
        };
    }

    private void changed(ChildData before, ChildData after) {
        if (after.getStat().getMzxid() <= before.getStat().getMzxid()) {
            regressions.add(after);
        }
    }

    @Override
    public void judge(CuratorFramework judge, int disconnections) throws Exception {
        var tree = new HashSet<ChildData>();
        for (String name : judge.getChildren().forPath(TREE)) {
            String path = TREE + "/" + name;
            var stat = new Stat();
            tree.add(new ChildData(path, stat, judge.getData().storingStatIn(stat).forPath(path)));
        }
        for (var cache : caches) {
            Check.becomes(tree, () ->
                    cache.stream().filter(node -> !node.getPath().equals(TREE)).collect(toSet()));
        }
        Check.that(regressions.isEmpty(), regressions + " were newer than what they replaced");
    }
}
