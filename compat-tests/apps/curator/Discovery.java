import static java.util.stream.Collectors.toSet;

import java.util.ArrayList;
import java.util.Collection;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.x.discovery.ServiceCache;
import org.apache.curator.x.discovery.ServiceDiscovery;
import org.apache.curator.x.discovery.ServiceDiscoveryBuilder;
import org.apache.curator.x.discovery.ServiceInstance;

/** Instances come and go. Everyone finds those that are registered, and only those. */
final class Discovery implements Recipe {
    private static final String SERVICE = "shop";

    private final List<CuratorFramework> clients = new ArrayList<>();
    private final List<ServiceCache<Void>> caches = new ArrayList<>();
    private final Set<String> residents = new HashSet<>();

    private static ServiceDiscovery<Void> discovery(CuratorFramework client) {
        return ServiceDiscoveryBuilder.builder(Void.class).client(client).basePath("/").build();
    }

    private static ServiceInstance<Void> instance(String id) throws Exception {
        return ServiceInstance.<Void>builder().name(SERVICE).id(id).address("127.0.0.1").build();
    }

    private static Set<String> ids(Collection<ServiceInstance<Void>> instances) {
        return instances.stream().map(ServiceInstance::getId).collect(toSet());
    }

    @Override
    public Round join(CuratorFramework client) throws Exception {
        String resident = "resident-" + clients.size();
        clients.add(client);
        residents.add(resident);
        var discovery = discovery(client);
        discovery.start();
        discovery.registerService(instance(resident));
        var cache = discovery.serviceCacheBuilder().name(SERVICE).build();
        cache.start();
        caches.add(cache);
        // Once started, a discovery registers its instances again at each reconnection. That
        // revives one that is being unregistered just then, on Java ZooKeeper too.
        var guests = discovery(client);
        return number -> {
            var guest = instance("guest-" + number + "-of-" + resident);
            guests.registerService(guest);
            Check.eventually("a new instance is found", () ->
                    ids(cache.getInstances()).contains(guest.getId()));
            guests.unregisterService(guest);
            var found = discovery.queryForInstance(SERVICE, guest.getId());
            Check.that(found == null, "an instance is gone once it is unregistered");
        };
    }

    @Override
    public void judge(CuratorFramework judge, int disconnections) throws Exception {
        var discovery = discovery(judge);
        Check.becomes(residents, () -> ids(discovery.queryForInstances(SERVICE)));
        // An instance also ends with its session.
        clients.get(0).close();
        residents.remove("resident-0");
        for (var cache : caches.subList(1, caches.size())) {
            Check.becomes(residents, () -> ids(cache.getInstances()));
        }
    }
}
