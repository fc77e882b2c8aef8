package duemq;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertSame;
import static org.junit.jupiter.api.Assertions.assertTrue;

import jakarta.jms.*;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.qpid.jms.JmsConnectionFactory;
import org.junit.jupiter.api.Test;

class QueueTest extends JmsTest {
    @Test
    void keepsOrderPastThePrefetch() throws Exception {
        Session pipelined = connect("jms.forceAsyncSend=true").createSession();
        send(pipelined, queue, numbers(1500));
        expectOnly(queue, numbers(1500));
    }

    @Test
    void competingConsumersShareTheWork() throws Exception {
        MessageConsumer first = connect().createSession().createConsumer(queue);
        MessageConsumer second = connect().createSession().createConsumer(queue);
        // After a drain the broker has seen the consumer; the credit follows it.
        expectOnly(first);
        expectOnly(second);
        send(queue, numbers(40));
        Set<String> bodies = new HashSet<>(Set.of(text(receive(first)), text(receive(second))));
        second.close();
        while (bodies.size() < 40) {
            assertTrue(bodies.add(text(receive(first))), "delivered twice");
        }
        expectOnly(first);
    }

    @Test
    void prefetchZeroTakesOnlyWhatIsAskedFor() throws Exception {
        MessageConsumer first = connect(NO_PREFETCH).createSession().createConsumer(queue);
        MessageConsumer second = connect(NO_PREFETCH).createSession().createConsumer(queue);
        assertNull(first.receiveNoWait());
        send(queue, "a", "b", "c");
        expect(second, "a");
        expect(first, "b");
        expectOnly(second, "c");
    }

    @Test
    void receiveNoWaitFindsAnAcceptedMessage() throws Exception {
        MessageConsumer consumer = connect(NO_PREFETCH).createSession().createConsumer(queue);
        for (String body : numbers(20)) {
            send(queue, body);
            assertEquals(body, text(consumer.receiveNoWait()));
        }
    }

    @Test
    void higherPriorityGoesFirst() throws Exception {
        MessageProducer producer = session.createProducer(queue);
        for (String body : List.of("4a", "0a", "9a", "4b", "7a", "9b")) {
            producer.send(session.createTextMessage(body), DeliveryMode.PERSISTENT, body.charAt(0) - '0', 0);
        }
        expectOnly(connect(NO_PREFETCH).createSession().createConsumer(queue), "9a", "9b", "7a", "4a", "4b", "0a");
    }

    @Test
    void anExpiredMessageIsNeverDelivered() throws Exception {
        MessageProducer producer = session.createProducer(queue);
        producer.send(session.createTextMessage("stale"), DeliveryMode.PERSISTENT, 4, 500);
        producer.send(session.createTextMessage("fresh"), DeliveryMode.PERSISTENT, 4, HOUR);
        Thread.sleep(600);
        expectOnly(connect("jms.localMessageExpiry=false").createSession().createConsumer(queue), "fresh");
    }

    @Test
    void anAnonymousProducerRoutesEachMessage() throws Exception {
        MessageConsumer subscriber = session.createConsumer(topic);
        MessageProducer producer = session.createProducer(null);
        producer.send(queue, session.createTextMessage("for the queue"));
        producer.send(topic, session.createTextMessage("for the topic"));
        expectOnly(queue, "for the queue");
        expectOnly(subscriber, "for the topic");
    }

    @Test
    void aGroupStaysWithOneConsumerInOrder() throws Exception {
        List<MessageConsumer> consumers = new ArrayList<>();
        for (int i = 0; i < 2; i++) {
            consumers.add(connect().createSession(Session.CLIENT_ACKNOWLEDGE).createConsumer(queue));
        }
        for (String body : numbers(24)) {
            send(queue, body, Map.of("JMSXGroupID", "group" + Integer.parseInt(body) % 3));
        }
        Map<String, MessageConsumer> owners = new HashMap<>();
        Map<String, List<Integer>> groups = new HashMap<>();
        eventually(24, () -> {
            for (MessageConsumer consumer : consumers) {
                for (Message message; (message = consumer.receiveNoWait()) != null; ) {
                    String group = message.getStringProperty("JMSXGroupID");
                    assertSame(consumer, owners.computeIfAbsent(group, key -> consumer));
                    groups.computeIfAbsent(group, key -> new ArrayList<>()).add(Integer.valueOf(text(message)));
                }
            }
            return groups.values().stream().mapToInt(List::size).sum();
        });
        groups.values().forEach(bodies -> assertEquals(bodies.stream().sorted().toList(), bodies));
    }

    @Test
    void aGroupMovesOnWhenItsConsumerLeaves() throws Exception {
        Session leaving = connect().createSession(Session.CLIENT_ACKNOWLEDGE);
        MessageConsumer first = leaving.createConsumer(queue);
        send(queue, "a", Map.of("JMSXGroupID", "group"));
        expect(first, "a");
        MessageConsumer second = session.createConsumer(queue);
        send(queue, "b", Map.of("JMSXGroupID", "group"));
        expectOnly(second);
        leaving.close();
        expectOnly(second, "a", "b");
    }

    @Test
    void aBrowserSeesEverythingAndTakesNothing() throws Exception {
        assertEquals(List.of(), browse(queue, null));
        send(queue, numbers(30));
        eventually(List.of(numbers(30)), () -> browse(queue, null));
        session = connect("jms.prefetchPolicy.queueBrowserPrefetch=4").createSession();
        assertEquals(List.of(numbers(30)), browse(queue, null));
        assertEquals(1, deliveryCount(expect(session.createConsumer(queue), numbers(30))));
    }

    @Test
    void aBrowserTakesASelector() throws Exception {
        for (int n = 0; n < 5; n++) {
            send(queue, "n" + n, Map.of("n", n));
        }
        eventually(List.of("n3", "n4"), () -> browse(queue, "n > 2"));
    }

    @Test
    void aRepeatedDuplicateIdIsStoredOnce() throws Exception {
        send(queue, "first", Map.of("_AMQ_DUPL_ID", "one"));
        send(queue, "again", Map.of("_AMQ_DUPL_ID", "one"));
        send(queue, "other", Map.of("_AMQ_DUPL_ID", "two"));
        expectOnly(queue, "first", "other");
    }

    @Test
    void theSimplifiedApiWorks() {
        try (JMSContext context = new JmsConnectionFactory(url()).createContext("any", "name")) {
            context.createProducer().send(queue, "simple");
            assertEquals("simple", context.createConsumer(queue).receiveBody(String.class, patience));
        }
    }

    @Test
    void aBrowserSeesPriorityOrder() throws Exception {
        MessageProducer producer = session.createProducer(queue);
        for (int priority : new int[] {1, 8, 4}) {
            producer.send(session.createTextMessage("p" + priority), DeliveryMode.PERSISTENT, priority, 0);
        }
        eventually(List.of("p8", "p4", "p1"), () -> browse(queue, null));
    }

    @Test
    void aNameMayHoldAnyText() throws Exception {
        Queue odd = queue("żółć; DROP 'it' 100%/a+b");
        send(odd, "a");
        assertEquals(odd, expect(session.createConsumer(odd), "a").getJMSDestination());
    }

    @Test
    void aStoppedConnectionHoldsOnlyItsPrefetch() throws Exception {
        Connection stopped = connect("jms.prefetchPolicy.all=2");
        MessageConsumer idle = stopped.createSession(Session.CLIENT_ACKNOWLEDGE).createConsumer(queue);
        send(queue, numbers(50));
        expect(idle, "0");
        stopped.stop();
        MessageConsumer busy = session.createConsumer(queue);
        String body;
        do {
            body = text(receive(busy));
        } while (!body.equals("49"));
        stopped.close();
        expect(busy, "0");
    }
}
