import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.recipes.atomic.DistributedAtomicLong;
import org.apache.curator.retry.RetryForever;

/** No value is given out twice, and no increment is lost. */
final class Counter implements Recipe {
    private final Set<Long> values = ConcurrentHashMap.newKeySet();

    private static DistributedAtomicLong counter(CuratorFramework client) {
        return new DistributedAtomicLong(client, "/counter", new RetryForever(1));
    }

    @Override
    public Round join(CuratorFramework client) {
        var counter = counter(client);
        return number -> {
            var result = counter.increment();
            Check.that(result.succeeded(), "the increment succeeds");
            Check.that(values.add(result.postValue()), result.postValue() + " is new");
        };
    }

    @Override
    public void judge(CuratorFramework judge, int disconnections) throws Exception {
        long surplus = counter(judge).get().postValue() - values.size();
        Check.that(0 <= surplus && surplus <= disconnections, surplus + " too many have a reason");
    }
}
