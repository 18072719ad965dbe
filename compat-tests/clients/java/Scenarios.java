import static java.nio.charset.StandardCharsets.UTF_8;
import static org.apache.zookeeper.Watcher.Event.EventType.DataWatchRemoved;
import static org.apache.zookeeper.Watcher.Event.EventType.NodeChildrenChanged;
import static org.apache.zookeeper.Watcher.Event.EventType.NodeCreated;
import static org.apache.zookeeper.Watcher.Event.EventType.NodeDataChanged;
import static org.apache.zookeeper.Watcher.Event.EventType.NodeDeleted;
import static org.apache.zookeeper.ZooDefs.Ids.CREATOR_ALL_ACL;
import static org.apache.zookeeper.ZooDefs.Ids.OPEN_ACL_UNSAFE;

import java.util.Collections;
import java.util.List;
import java.util.Set;
import java.util.stream.Stream;
import org.apache.zookeeper.AddWatchMode;
import org.apache.zookeeper.CreateMode;
import org.apache.zookeeper.KeeperException;
import org.apache.zookeeper.KeeperException.Code;
import org.apache.zookeeper.Op;
import org.apache.zookeeper.OpResult;
import org.apache.zookeeper.Watcher.Event.KeeperState;
import org.apache.zookeeper.Watcher.WatcherType;
import org.apache.zookeeper.ZooDefs.Perms;
import org.apache.zookeeper.ZooKeeper;
import org.apache.zookeeper.data.ACL;
import org.apache.zookeeper.data.Id;
import org.apache.zookeeper.data.Stat;
import org.apache.zookeeper.server.auth.DigestAuthenticationProvider;

/** Usage: Scenarios ADDRESS (SCENARIO ROOT)... Each public method is a scenario. */
public final class Scenarios {
    private static final int SESSION_TIMEOUT_MS = 30_000;
    private static final int ANY_VERSION = -1;
    private static final byte[] DATA = "data".getBytes(UTF_8);
    private static final byte[] NEW_DATA = "new".getBytes(UTF_8);
    /** The SCHEME:ID that TLS or SASL gives to every connection, if any. */
    private static final String IDENTITY = System.getProperty("identity");

    private final String address;
    private final String root;
    private final Events events = new Events();
    private final ZooKeeper zk;

    private Scenarios(String address, String root) throws Exception {
        this.address = address;
        this.root = root;
        zk = connect(events);
    }

    public static void main(String[] arguments) throws Exception {
        // Netty's threads would keep the program alive.
        Thread.currentThread().setUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            System.exit(1);
        });
        for (int i = 1; i < arguments.length; i += 2) {
            Scenarios.class.getMethod(arguments[i]).invoke(new Scenarios(arguments[0], arguments[i + 1]));
        }
        System.exit(0);
    }

    public void create() throws Exception {
        Expect.equal(root + "/a", add("/a"));
        Stat stat = new Stat();
        String path = zk.create(root + "/a/n-", DATA, OPEN_ACL_UNSAFE, CreateMode.PERSISTENT_SEQUENTIAL, stat);
        Expect.equal(root + "/a/n-0000000000", path);
        Expect.equal(stat, zk.exists(path, false));
        Expect.refused(Code.NODEEXISTS, () -> add("/a"));
        Expect.refused(Code.NONODE, () -> add("/missing/child"));
    }

    public void read() throws Exception {
        String path = add("/a");
        add("/a/x");
        add("/a/y");
        Stat stat = new Stat();
        Expect.equal("data", new String(zk.getData(path, false, stat), UTF_8));
        Expect.equal(2, stat.getNumChildren());
        Expect.equal(stat, zk.exists(path, false));
        Expect.equal(Set.of("x", "y"), Set.copyOf(zk.getChildren(path, false)));
        Expect.equal(null, zk.exists(root + "/missing", false));
        Expect.refused(Code.NONODE, () -> text(zk, root + "/missing"));
    }

    public void update() throws Exception {
        String path = add("/a");
        Expect.equal(1, zk.setData(path, NEW_DATA, 0).getVersion());
        Expect.refused(Code.BADVERSION, () -> zk.setData(path, DATA, 0));
        Expect.equal("new", text(zk, path));
    }

    public void delete() throws Exception {
        String path = add("/a");
        Expect.refused(Code.NOTEMPTY, () -> zk.delete(root, ANY_VERSION));
        Expect.refused(Code.BADVERSION, () -> zk.delete(path, 7));
        zk.delete(path, 0);
        Expect.refused(Code.NONODE, () -> zk.delete(path, ANY_VERSION));
    }

    public void multi() throws Exception {
        String path = root + "/a";
        List<OpResult> results = zk.multi(List.of(createOp(path), Op.setData(path, NEW_DATA, 0), Op.check(path, 1)));
        Expect.equal(path, ((OpResult.CreateResult) results.get(0)).getPath());
        Expect.equal(1, ((OpResult.SetDataResult) results.get(1)).getStat().getVersion());

        List<Op> failing = List.of(createOp(root + "/b"), Op.check(path, 0), Op.delete(path, 1));
        KeeperException error = Expect.refused(Code.BADVERSION, () -> zk.multi(failing));
        Expect.equal(
                List.of(Code.OK, Code.BADVERSION, Code.RUNTIMEINCONSISTENCY),
                error.getResults().stream().map(Scenarios::code).toList());
        Expect.equal(List.of("a"), zk.getChildren(root, false));
    }

    public void watches() throws Exception {
        String path = root + "/a";
        zk.exists(path, true);
        add("/a");
        events.expect(NodeCreated, path);
        zk.getData(path, true, null);
        touch(path);
        events.expect(NodeDataChanged, path);
        zk.getChildren(path, true);
        String child = add("/a/b");
        events.expect(NodeChildrenChanged, path);
        zk.getData(child, true, null);
        zk.delete(child, ANY_VERSION);
        events.expect(NodeDeleted, child);
    }

    public void acls() throws Exception {
        ZooKeeper stranger = connect(new Events());
        zk.addAuthInfo("digest", "ada:secret".getBytes(UTF_8));
        String path = zk.create(root + "/a", DATA, CREATOR_ALL_ACL, CreateMode.PERSISTENT);
        Id ada = new Id("digest", DigestAuthenticationProvider.generateDigest("ada:secret"));
        List<String> granted = zk.getACL(path, null).stream()
                .filter(entry -> entry.getPerms() == Perms.ALL)
                .map(entry -> entry.getId().getScheme() + ":" + entry.getId().getId())
                .sorted()
                .toList();
        Expect.equal(withIdentity("digest:" + ada.getId()), granted);
        zk.setACL(path, Collections.singletonList(new ACL(Perms.ALL, ada)), 0);
        Expect.refused(Code.NOAUTH, () -> text(stranger, path));
        Expect.equal(2, zk.setACL(path, OPEN_ACL_UNSAFE, 1).getAversion());
        Expect.equal("data", text(stranger, path));
    }

    public void ephemerals() throws Exception {
        ZooKeeper owner = connect(new Events());
        String path = owner.create(root + "/a", DATA, OPEN_ACL_UNSAFE, CreateMode.EPHEMERAL);
        Expect.equal(owner.getSessionId(), zk.exists(path, true).getEphemeralOwner());
        Expect.refused(Code.NOCHILDRENFOREPHEMERALS, () -> add("/a/b"));
        owner.close();
        events.expect(NodeDeleted, path);
    }

    /** After "ready" the test breaks the connection, and changes "missed" before it mends it. */
    public void reconnect() throws Exception {
        long session = zk.getSessionId();
        String mine = add("/mine", CreateMode.EPHEMERAL);
        String missed = add("/missed");
        String persistent = add("/persistent");
        zk.getData(missed, true, null);
        zk.getData(mine, true, null);
        zk.addWatch(persistent, AddWatchMode.PERSISTENT_RECURSIVE);
        System.out.println("ready");

        events.expect(KeeperState.Disconnected);
        events.expectConnected();
        events.expect(NodeDataChanged, missed);
        Expect.equal(session, zk.getSessionId());
        Expect.equal(session, touch(mine).getEphemeralOwner());
        events.expect(NodeDataChanged, mine);
        events.expect(NodeCreated, add("/persistent/child"));
    }

    public void containers() throws Exception {
        String container = add("/a", CreateMode.CONTAINER);
        String child = add("/a/b");
        zk.getData(container, true, null);
        zk.delete(child, ANY_VERSION);
        events.expect(NodeDeleted, container);
    }

    public void ttlNodes() throws Exception {
        String lasting = root + "/lasting";
        String brief = root + "/brief";
        zk.addWatch(brief, AddWatchMode.PERSISTENT);
        zk.create(lasting, DATA, OPEN_ACL_UNSAFE, CreateMode.PERSISTENT_WITH_TTL, null, 600_000);
        zk.create(brief, DATA, OPEN_ACL_UNSAFE, CreateMode.PERSISTENT_WITH_TTL, null, 100);
        events.expect(NodeCreated, brief);
        events.expect(NodeDeleted, brief);
        Expect.equal(List.of("lasting"), zk.getChildren(root, false));
    }

    public void persistentWatches() throws Exception {
        zk.addWatch(root, AddWatchMode.PERSISTENT);
        for (String name : List.of("/a", "/b")) {
            touch(add(name));
            events.expect(NodeChildrenChanged, root);
            touch(root);
            events.expect(NodeDataChanged, root);
        }
    }

    public void recursiveWatches() throws Exception {
        zk.addWatch(root, AddWatchMode.PERSISTENT_RECURSIVE);
        events.expect(NodeCreated, add("/a"));
        String deep = add("/a/b");
        events.expect(NodeCreated, deep);
        touch(deep);
        events.expect(NodeDataChanged, deep);
        zk.delete(deep, ANY_VERSION);
        events.expect(NodeDeleted, deep);
    }

    public void removeWatches() throws Exception {
        zk.getData(root, true, null);
        zk.getChildren(root, true);
        zk.removeAllWatches(root, WatcherType.Data, false);
        events.expect(DataWatchRemoved, root);
        Expect.refused(Code.NOWATCHER, () -> zk.removeAllWatches(root, WatcherType.Data, false));
        touch(root);
        add("/a");
        events.expect(NodeChildrenChanged, root);

        // For a single watcher the client only asks the server whether the watch exists.
        zk.getData(root, events, null);
        zk.removeWatches(root, events, WatcherType.Data, false);
        events.expect(DataWatchRemoved, root);
    }

    public void multiRead() throws Exception {
        String path = add("/a");
        List<OpResult> results =
                zk.multi(List.of(Op.getData(path), Op.getData(root + "/missing"), Op.getChildren(root)));
        Expect.equal("data", new String(((OpResult.GetDataResult) results.get(0)).getData(), UTF_8));
        Expect.equal(Code.NONODE, code(results.get(1)));
        Expect.equal(List.of("a"), ((OpResult.GetChildrenResult) results.get(2)).getChildren());
    }

    public void getEphemerals() throws Exception {
        add("/a");
        String inside = add("/a/x", CreateMode.EPHEMERAL);
        String outside = add("/b", CreateMode.EPHEMERAL);
        connect(new Events()).create(root + "/a/theirs", DATA, OPEN_ACL_UNSAFE, CreateMode.EPHEMERAL);
        Expect.equal(Set.of(inside, outside), Set.copyOf(zk.getEphemerals()));
        Expect.equal(List.of(inside), zk.getEphemerals(root + "/a"));
    }

    public void getAllChildrenNumber() throws Exception {
        for (String name : List.of("/a", "/a/x", "/a/x/y", "/ab")) {
            add(name);
        }
        Expect.equal(4, zk.getAllChildrenNumber(root));
        Expect.equal(2, zk.getAllChildrenNumber(root + "/a"));
        Expect.refused(Code.NONODE, () -> zk.getAllChildrenNumber(root + "/missing"));
    }

    public void whoAmI() throws Exception {
        zk.addAuthInfo("digest", "ada:secret".getBytes(UTF_8));
        List<String> identities = zk.whoAmI().stream()
                .map(identity -> identity.getAuthScheme() + ":" + identity.getUser())
                .sorted()
                .toList();
        Expect.equal(withIdentity("digest:ada", "ip:127.0.0.1"), identities);
    }

    private static List<String> withIdentity(String... others) {
        return Stream.concat(Stream.of(others), Stream.ofNullable(IDENTITY)).sorted().toList();
    }

    private ZooKeeper connect(Events watcher) throws Exception {
        ZooKeeper client = new ZooKeeper(address, SESSION_TIMEOUT_MS, watcher);
        watcher.expectConnected();
        return client;
    }

    private String add(String name) throws Exception {
        return add(name, CreateMode.PERSISTENT);
    }

    private String add(String name, CreateMode mode) throws Exception {
        return zk.create(root + name, DATA, OPEN_ACL_UNSAFE, mode);
    }

    private Stat touch(String path) throws Exception {
        return zk.setData(path, NEW_DATA, ANY_VERSION);
    }

    private static String text(ZooKeeper client, String path) throws Exception {
        return new String(client.getData(path, false, null), UTF_8);
    }

    private static Op createOp(String path) {
        return Op.create(path, DATA, OPEN_ACL_UNSAFE, CreateMode.PERSISTENT);
    }

    private static Code code(OpResult result) {
        return Code.get(((OpResult.ErrorResult) result).getErr());
    }
}
