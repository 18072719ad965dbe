import static java.util.stream.Collectors.toMap;

import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.NewPartitionReassignment;
import org.apache.kafka.clients.admin.NewPartitions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.Node;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.acl.AccessControlEntry;
import org.apache.kafka.common.acl.AclBinding;
import org.apache.kafka.common.acl.AclOperation;
import org.apache.kafka.common.acl.AclPermissionType;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.errors.ApiException;
import org.apache.kafka.common.errors.UnknownTopicOrPartitionException;
import org.apache.kafka.common.resource.PatternType;
import org.apache.kafka.common.resource.ResourcePattern;
import org.apache.kafka.common.resource.ResourceType;
import org.apache.kafka.common.serialization.StringSerializer;

/** Kafka's own clients. A change answers "ok", or the name of the exception that refused it. */
public final class Clients {
    public record Partition(int leader, List<Integer> replicas, List<Integer> inSync) {}

    private final String brokers;
    private final Admin admin;
    private Traffic traffic;

    private Clients(String brokers) {
        this.brokers = brokers;
        admin = Admin.create(Map.of("bootstrap.servers", brokers));
    }

    public static void main(String[] arguments) throws Exception {
        Remote.serve(new Clients(System.getProperty("brokers")));
    }

    private static String outcome(Future<?> change) throws Exception {
        try {
            change.get();
            return "ok";
        } catch (ExecutionException error) {
            if (error.getCause() instanceof ApiException refusal) {
                return refusal.getClass().getSimpleName();
            }
            throw error;
        }
    }

    private static List<Integer> ids(List<Node> nodes) {
        return nodes.stream().map(Node::id).toList();
    }

    public String createTopic(String topic, Map<Integer, List<Integer>> replicas) throws Exception {
        return outcome(admin.createTopics(Set.of(new NewTopic(topic, replicas))).all());
    }

    public String growTopic(String topic, int partitions) throws Exception {
        var growth = NewPartitions.increaseTo(partitions);
        return outcome(admin.createPartitions(Map.of(topic, growth)).all());
    }

    public String deleteTopic(String topic) throws Exception {
        return outcome(admin.deleteTopics(Set.of(topic)).all());
    }

    /** None, if there is no such topic. */
    public List<Partition> partitions(String topic) throws Exception {
        try {
            var description = admin.describeTopics(Set.of(topic)).allTopicNames().get().get(topic);
            return description.partitions().stream()
                    .map(each -> new Partition(
                            each.leader() == null ? -1 : each.leader().id(),
                            ids(each.replicas()),
                            ids(each.isr())))
                    .toList();
        } catch (ExecutionException error) {
            if (error.getCause() instanceof UnknownTopicOrPartitionException) {
                return List.of();
            }
            throw error;
        }
    }

    public String reassign(String topic, Map<Integer, List<Integer>> replicas) throws Exception {
        var moves = replicas.keySet().stream().collect(toMap(
                partition -> new TopicPartition(topic, partition),
                partition -> Optional.of(new NewPartitionReassignment(replicas.get(partition)))));
        return outcome(admin.alterPartitionReassignments(moves).all());
    }

    public String configure(String topic, String name, String value) throws Exception {
        var resource = new ConfigResource(ConfigResource.Type.TOPIC, topic);
        var change = new AlterConfigOp(new ConfigEntry(name, value), AlterConfigOp.OpType.SET);
        return outcome(admin.incrementalAlterConfigs(Map.of(resource, List.of(change))).all());
    }

    private static AclBinding acl(String topic, AclOperation operation, AclPermissionType type) {
        return new AclBinding(
                new ResourcePattern(ResourceType.TOPIC, topic, PatternType.LITERAL),
                new AccessControlEntry("User:*", "*", operation, type));
    }

    private static AclBinding ban(String topic) {
        return acl(topic, AclOperation.WRITE, AclPermissionType.DENY);
    }

    public String banWrites(String topic) throws Exception {
        var allElse = acl(topic, AclOperation.ALL, AclPermissionType.ALLOW);
        return outcome(admin.createAcls(List.of(allElse, ban(topic))).all());
    }

    public String liftBan(String topic) throws Exception {
        return outcome(admin.deleteAcls(Set.of(ban(topic).toFilter())).all());
    }

    /** Sends one message, with a producer that remembers no earlier refusal. */
    public String send(String topic, int partition, String message) throws Exception {
        Map<String, Object> settings =
                Map.of("bootstrap.servers", brokers, "enable.idempotence", false);
        var text = new StringSerializer();
        try (var producer = new KafkaProducer<>(settings, text, text)) {
            return outcome(producer.send(new ProducerRecord<>(topic, partition, null, message)));
        }
    }

    public void startTraffic(String topic) {
        traffic = new Traffic(brokers, topic);
    }

    public int acknowledged() {
        return traffic.acknowledged();
    }

    public Traffic.Ledger endTraffic() throws Exception {
        return traffic.end();
    }
}
