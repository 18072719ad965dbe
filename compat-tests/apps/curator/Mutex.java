import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;

final class Mutex extends Exclusive {
    @Override
    public Round join(CuratorFramework client) {
        var mutex = new InterProcessMutex(client, "/lock");
        return number -> {
            mutex.acquire();
            visit(client);
            mutex.release();
        };
    }
}
