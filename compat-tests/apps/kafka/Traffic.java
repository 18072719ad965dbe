import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.concurrent.Callable;
import java.util.concurrent.FutureTask;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.IntegerDeserializer;
import org.apache.kafka.common.serialization.IntegerSerializer;

/** A producer of numbered messages, and a consumer group that reads them meanwhile. */
final class Traffic {
    /** The numbers of the messages, by partition and in order. */
    public record Ledger(
            Map<Integer, List<Integer>> acknowledged, Map<Integer, List<Integer>> consumed) {}

    private static final Duration PACE = Duration.ofMillis(20);

    private final Ledger ledger = new Ledger(new TreeMap<>(), new TreeMap<>());
    private final AtomicInteger acknowledged = new AtomicInteger();
    private final FutureTask<Void> producing;
    private final FutureTask<Void> consuming;
    private volatile boolean ending;

    Traffic(String brokers, String topic) {
        producing = inBackground(() -> produce(brokers, topic));
        consuming = inBackground(() -> consume(brokers, topic));
    }

    private static FutureTask<Void> inBackground(Callable<Void> work) {
        var task = new FutureTask<>(work);
        new Thread(task).start();
        return task;
    }

    private static void note(Map<Integer, List<Integer>> column, int partition, int number) {
        column.computeIfAbsent(partition, any -> new ArrayList<>()).add(number);
    }

    private Void produce(String brokers, String topic) throws Exception {
        var numbers = new IntegerSerializer();
        Map<String, Object> settings = Map.of("bootstrap.servers", brokers, "acks", "all");
        try (var producer = new KafkaProducer<>(settings, numbers, numbers)) {
            while (!ending) {
                int number = acknowledged.get();
                var receipt = producer.send(new ProducerRecord<>(topic, number, number)).get();
                note(ledger.acknowledged, receipt.partition(), number);
                acknowledged.incrementAndGet();
                Thread.sleep(PACE.toMillis());
            }
        }
        return null;
    }

    /** Reads to the end of the topic, so that a message too many would show as well. */
    private Void consume(String brokers, String topic) {
        var numbers = new IntegerDeserializer();
        Map<String, Object> settings = Map.of(
                "bootstrap.servers", brokers, "group.id", topic, "auto.offset.reset", "earliest");
        try (var consumer = new KafkaConsumer<>(settings, numbers, numbers)) {
            consumer.subscribe(Set.of(topic));
            while (!producing.isDone() || !isAtEnd(consumer)) {
                for (var message : consumer.poll(PACE)) {
                    note(ledger.consumed, message.partition(), message.value());
                }
            }
        }
        return null;
    }

    private static boolean isAtEnd(KafkaConsumer<?, ?> consumer) {
        var ends = consumer.endOffsets(consumer.assignment());
        return !ends.isEmpty() && ends.keySet().stream()
                .allMatch(each -> consumer.position(each) >= ends.get(each));
    }

    int acknowledged() {
        return acknowledged.get();
    }

    Ledger end() throws Exception {
        ending = true;
        producing.get();
        consuming.get();
        return ledger;
    }
}
