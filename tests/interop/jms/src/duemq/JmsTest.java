package duemq;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import jakarta.jms.*;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Enumeration;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.UUID;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.Callable;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;
import org.apache.qpid.jms.JmsConnectionFactory;
import org.apache.qpid.jms.JmsQueue;
import org.apache.qpid.jms.JmsTopic;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.TestInfo;

/** Gives each test a session, and a queue and a topic that no other test uses. */
abstract class JmsTest {
    static final String NO_PREFETCH = "jms.prefetchPolicy.all=0";
    static final String DELIVER_AT = "_AMQ_SCHED_DELIVERY";
    static final long HOUR = 3_600_000;

    final String unique = UUID.randomUUID().toString();
    final Queue queue = queue("queue");
    final Topic topic = topic("topic");
    Session session;
    /** How long to wait, in milliseconds, for something that should happen. */
    long patience;

    private final List<Connection> connections = new CopyOnWriteArrayList<>();

    @BeforeEach
    void openSession(TestInfo test) throws JMSException {
        boolean willFail = Broker.IS_ARTEMIS && test.getTags().contains(DiffersFromArtemis.TAG);
        patience = willFail ? 5_000 : 30_000;
        session = connect().createSession();
    }

    @AfterEach
    void closeConnections() throws JMSException {
        for (Connection connection : connections) {
            connection.close();
        }
    }

    /** The first word picks the queue's settings in broker.toml. */
    Queue queue(String firstWord) {
        return new JmsQueue(firstWord + "." + unique);
    }

    Topic topic(String firstWord) {
        return new JmsTopic(firstWord + "." + unique);
    }

    static Queue deadLetters(Queue queue) throws JMSException {
        return new JmsQueue(queue.getQueueName() + ".dlq");
    }

    String url(String... options) {
        String timeouts = "?jms.sendTimeout=%1$d&jms.requestTimeout=%1$d&".formatted(patience);
        return Broker.URL + timeouts + String.join("&", options);
    }

    /** A started connection that closes when the test ends. */
    Connection connect(String... options) throws JMSException {
        return connectTo(url(options));
    }

    Connection connectTo(String url) throws JMSException {
        Connection connection = new JmsConnectionFactory(url).createConnection();
        connections.add(connection);
        connection.start();
        return connection;
    }

    /** The connection option that sets this test's client id. */
    String clientId() {
        return "jms.clientID=" + unique;
    }

    Session transacted(String... options) throws JMSException {
        return connect(options).createSession(Session.SESSION_TRANSACTED);
    }

    void send(Destination to, String... bodies) throws JMSException {
        send(session, to, bodies);
    }

    static void send(Session session, Destination to, String... bodies) throws JMSException {
        try (MessageProducer producer = session.createProducer(to)) {
            for (String body : bodies) {
                producer.send(session.createTextMessage(body));
            }
        }
    }

    Message send(Destination to, String body, Map<String, ?> properties) throws JMSException {
        return send(session, to, body, properties);
    }

    static Message send(Session session, Destination to, String body, Map<String, ?> properties)
            throws JMSException {
        Message message = session.createTextMessage(body);
        for (var property : properties.entrySet()) {
            message.setObjectProperty(property.getKey(), property.getValue());
        }
        try (MessageProducer producer = session.createProducer(to)) {
            producer.send(message);
        }
        return message;
    }

    Message receive(MessageConsumer consumer) throws JMSException {
        Message message = consumer.receive(patience);
        assertNotNull(message, "no message came");
        return message;
    }

    /** Receives these bodies in this order, and returns the last message. */
    Message expect(MessageConsumer consumer, String... bodies) throws JMSException {
        Message message = null;
        for (String body : bodies) {
            message = receive(consumer);
            assertEquals(body, text(message));
        }
        return message;
    }

    /** A receive that times out drains the link, so the broker itself says that there is no more. */
    void expectOnly(MessageConsumer consumer, String... bodies) throws JMSException {
        expect(consumer, bodies);
        Message extra = consumer.receive(100);
        assertNull(extra == null ? null : text(extra), "one message too many");
    }

    void expectOnly(Queue queue, String... bodies) throws JMSException {
        try (MessageConsumer consumer = session.createConsumer(queue)) {
            expectOnly(consumer, bodies);
        }
    }

    Message expectNotBefore(long due, MessageConsumer consumer, String body) throws JMSException {
        Message message = expect(consumer, body);
        long early = due - now();
        assertTrue(early <= 0, body + " came " + early + " ms early");
        return message;
    }

    <T> T take(BlockingQueue<T> events) throws InterruptedException {
        T event = events.poll(patience, TimeUnit.MILLISECONDS);
        assertNotNull(event, "nothing happened");
        return event;
    }

    /** For what the broker announces with no event, such as the journal's views. */
    <T> void eventually(T expected, Callable<T> actual) throws Exception {
        long deadline = now() + patience;
        T seen = actual.call();
        while (!Objects.equals(expected, seen) && now() < deadline) {
            Thread.sleep(50);
            seen = actual.call();
        }
        assertEquals(expected, seen);
    }

    List<String> browse(Queue queue, String selector) throws JMSException {
        List<String> bodies = new ArrayList<>();
        try (QueueBrowser browser = session.createBrowser(queue, selector)) {
            Enumeration<?> messages = browser.getEnumeration();
            for (Object message : Collections.list(messages)) {
                bodies.add(text((Message) message));
            }
        }
        return bodies;
    }

    static String text(Message message) throws JMSException {
        return message.getBody(String.class);
    }

    static int deliveryCount(Message message) throws JMSException {
        return message.getIntProperty("JMSXDeliveryCount");
    }

    static String[] numbers(int count) {
        return IntStream.range(0, count).mapToObj(Integer::toString).toArray(String[]::new);
    }

    static long now() {
        return System.currentTimeMillis();
    }
}
