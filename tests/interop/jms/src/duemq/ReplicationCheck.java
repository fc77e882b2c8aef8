package duemq;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import jakarta.jms.*;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.parallel.Execution;
import org.junit.jupiter.api.parallel.ExecutionMode;

/** Needs three brokers that replicate every topic, so its name keeps it out of the `jms` suite. */
@Execution(ExecutionMode.SAME_THREAD)
class ReplicationCheck extends JmsTest {
    private static final String CLUSTERS = "x_opt_replication_clusters";
    private static final String SCHEDULE_ID = "x_opt_schedule_id";

    private record Site(String name, Session session, MessageConsumer subscriber) {}

    private Site eu;
    private Site us;
    private Site ap;

    @BeforeEach
    void subscribeEverywhere() throws JMSException {
        eu = site("eu", Broker.URL.toString());
        us = site("us", System.getenv("BROKER_US_URL"));
        ap = site("ap", System.getenv("BROKER_AP_URL"));
    }

    private Site site(String name, String url) throws JMSException {
        Session session = connectTo(url).createSession();
        return new Site(name, session, session.createSharedDurableConsumer(topic, unique));
    }

    @Test
    void everySubscriberGetsEachPublishersMessagesOnceAndInOrder() throws Exception {
        List<Site> sites = List.of(eu, us, ap);
        String[] numbers = numbers(50);
        for (String number : numbers) {
            for (Site site : sites) {
                send(site.session, topic, number, Map.of("site", site.name));
            }
        }
        for (Site site : sites) {
            Map<String, List<String>> seen =
                    Map.of("eu", new ArrayList<>(), "us", new ArrayList<>(), "ap", new ArrayList<>());
            for (int count = 0; count < sites.size() * numbers.length; count++) {
                Message message = receive(site.subscriber);
                seen.get(message.getStringProperty("site")).add(text(message));
            }
            seen.values().forEach(bodies -> assertEquals(List.of(numbers), bodies));
            expectOnly(site.subscriber);
        }
    }

    @Test
    void aMessageChoosesItsClusters() throws Exception {
        send(topic, "local", Map.of("x_opt_disable_replication", true));
        Message sent = send(topic, "for us", Map.of(CLUSTERS, "eu,us"));
        JMSException unknown =
                assertThrows(JMSException.class, () -> send(topic, "lost", Map.of(CLUSTERS, "mars")));
        assertTrue(unknown.getMessage().contains("mars"), unknown.getMessage());
        send(topic, "for all");

        expectOnly(eu.subscriber, "local", "for us", "for all");
        assertEquals(sent.getJMSMessageID(), expect(us.subscriber, "for us").getJMSMessageID());
        expectOnly(us.subscriber, "for all");
        expectOnly(ap.subscriber, "for all");
    }

    @Test
    void onlyCommittedMessagesTravelAndASelectorPicksAmongThem() throws Exception {
        MessageConsumer choosy = us.session.createConsumer(topic, "amount > 10");
        Session work = transacted();
        send(work, topic, "rolled back", Map.of("amount", 20));
        work.rollback();
        send(work, topic, "small", Map.of("amount", 5));
        send(work, topic, "large", Map.of("amount", 20));
        work.commit();
        expectOnly(ap.subscriber, "small", "large");
        expectOnly(choosy, "large");
    }

    @Test
    void schedulesAndTheirChangesOutlastACrashOfTheirFirstBroker() throws Exception {
        long due = now() + 3000;
        send(topic, "old", Map.of(DELIVER_AT, due + HOUR, SCHEDULE_ID, "replaced"));
        send(topic, "cancelled", Map.of(DELIVER_AT, due + HOUR, SCHEDULE_ID, "cancelled"));
        send(topic, "arrived");
        expect(us.subscriber, "arrived");
        expect(ap.subscriber, "arrived");
        send(topic, "", Map.of("x_opt_schedule_cancel", "cancelled"));
        send(topic, "new", Map.of(DELIVER_AT, due, SCHEDULE_ID, "replaced"));

        Broker.crash();
        for (Site site : List.of(us, ap)) {
            expectNotBefore(due, site.subscriber, "new");
            expectOnly(site.subscriber);
            for (String id : List.of("replaced", "cancelled")) {
                Map<String, String> cancel = Map.of("x_opt_schedule_cancel", id);
                assertThrows(JMSException.class, () -> send(site.session, topic, "", cancel));
            }
        }
    }
}
