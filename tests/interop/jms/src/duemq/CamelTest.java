package duemq;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import jakarta.jms.*;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import org.apache.camel.CamelContext;
import org.apache.camel.builder.LambdaRouteBuilder;
import org.apache.camel.builder.RouteBuilder;
import org.apache.camel.component.jms.JmsComponent;
import org.apache.camel.impl.DefaultCamelContext;
import org.apache.camel.support.processor.idempotent.MemoryIdempotentRepository;
import org.apache.qpid.jms.JmsConnectionFactory;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;

/** Camel routes, which copy every property of a message to the one that they send on. */
class CamelTest extends JmsTest {
    private final CamelContext camel = new DefaultCamelContext();
    private final Queue onward = queue("onward");

    private void start(LambdaRouteBuilder routes) throws Exception {
        camel.addComponent("jms", JmsComponent.jmsComponentTransacted(new JmsConnectionFactory(url())));
        RouteBuilder.addRoutes(camel, routes);
        camel.start();
    }

    @AfterEach
    void stopCamel() {
        camel.stop();
    }

    private static String uri(Queue queue) throws JMSException {
        return "jms:queue:" + queue.getQueueName();
    }

    private void forward(Queue from, Queue to) throws Exception {
        start(routes -> routes.from(uri(from)).to(uri(to)));
    }

    private void expectNothingScheduled(Queue queue) throws Exception {
        String sql = "SELECT scheduled FROM addresses WHERE name = '%s'".formatted(queue.getQueueName());
        eventually("0", () -> Broker.query(sql));
    }

    /** Has the broker give up the next message of a queue that allows two attempts. */
    private void failTwice(Queue failing) throws JMSException {
        try (Session work = transacted(NO_PREFETCH)) {
            MessageConsumer consumer = work.createConsumer(failing);
            for (int attempt = 0; attempt < 2; attempt++) {
                receive(consumer);
                work.rollback();
            }
        }
    }

    @Test
    @DiffersFromArtemis
    void aHeaderWithHyphensDelaysAMessageAndIsNotDelivered() throws Exception {
        start(routes -> routes.from(uri(queue)).setHeader("x-opt-delivery-delay").constant("700ms").to(uri(onward)));
        long due = now() + 700;
        send(queue, "later");
        Message message = expectNotBefore(due, session.createConsumer(onward), "later");
        assertFalse(message.propertyExists("x_HYPHEN_opt_HYPHEN_delivery_HYPHEN_delay"));
    }

    /** Camel writes the header JMSDeliveryTime among the properties, where it must not pass for a time. */
    @Test
    @DiffersFromArtemis
    void aForwardedMessageWaitsForTheDelayOfItsNewQueue() throws Exception {
        Queue delayed = queue("delayed");
        forward(queue, delayed);
        send(queue, "plain");
        send(queue, "later", Map.of("AMQ_SCHEDULED_DELAY", 50L));
        String sql = "SELECT count(*) FROM messages WHERE address = '%s' AND state = 'scheduled'";
        eventually("2", () -> Broker.query(sql.formatted(delayed.getQueueName())));
    }

    @Test
    @DiffersFromArtemis
    void aRouteThatDeclaresAJobForEachMessageStartsItOnce() throws Exception {
        start(routes -> routes.from(uri(queue))
                .setHeader("x-opt-schedule-id").constant("job")
                .setHeader("AMQ_SCHEDULED_PERIOD").constant(HOUR)
                .setHeader("AMQ_SCHEDULED_REPEAT").constant(-1)
                .to(uri(onward)));
        MessageConsumer consumer = session.createConsumer(onward);
        send(queue, "first");
        expect(consumer, "first");
        send(queue, "second");
        String sql = "SELECT body FROM messages WHERE address = '%s' AND state = 'scheduled'";
        eventually("second", () -> Broker.query(sql.formatted(onward.getQueueName())));
        expectOnly(consumer);
    }

    @Test
    @DiffersFromArtemis
    void aForwardedTickDoesNotRepeat() throws Exception {
        forward(queue, onward);
        send(queue, "tick", Map.of("AMQ_SCHEDULED_PERIOD", 200L, "AMQ_SCHEDULED_REPEAT", 2, "colour", "red"));
        MessageConsumer consumer = session.createConsumer(onward);
        for (int tick = 1; tick <= 3; tick++) {
            Message message = expect(consumer, "tick");
            assertEquals(tick, message.getLongProperty("x_opt_schedule_tick"));
            assertEquals("red", message.getStringProperty("colour"));
            assertFalse(message.propertyExists("AMQ_SCHEDULED_PERIOD"));
        }
        assertNull(consumer.receive(600));
    }

    @Test
    @DiffersFromArtemis
    void aForwardedDelayIsServedOnce() throws Exception {
        forward(queue, onward);
        long due = now() + 1000;
        send(queue, "later", Map.of("AMQ_SCHEDULED_DELAY", 1000L));
        Message message = expectNotBefore(due, session.createConsumer(onward), "later");
        // Only a scheduled message has a delivery time that is not its timestamp.
        assertEquals(message.getJMSTimestamp(), message.getJMSDeliveryTime());
    }

    @Test
    @DiffersFromArtemis
    void aForwardedCronTickStartsNoSecondCron() throws Exception {
        forward(queue, onward);
        send(queue, "tick", Map.of("AMQ_SCHEDULED_CRON", "* * * * * *", "x_opt_schedule_id", "clock"));
        expect(session.createConsumer(onward), "tick", "tick");
        send(queue, "", Map.of("x_opt_schedule_cancel", "clock"));
        expectNothingScheduled(onward);
    }

    @Test
    @DiffersFromArtemis
    void anIdempotentConsumerTakesEveryTickOnce() throws Exception {
        BlockingQueue<Long> ticks = new LinkedBlockingQueue<>();
        start(routes -> routes.from(uri(queue))
                .errorHandler(routes.noErrorHandler())
                .idempotentConsumer(routes.header("JMSMessageID"), new MemoryIdempotentRepository())
                .removeOnFailure(false)
                .process(exchange -> {
                    ticks.add(exchange.getIn().getHeader("x_opt_schedule_tick", Long.class));
                    // The work is done, but the message comes again.
                    throw new RuntimeException("the commit fails");
                }));
        send(queue, "tick", Map.of("AMQ_SCHEDULED_PERIOD", 200L, "AMQ_SCHEDULED_REPEAT", 2));
        for (long tick = 1; tick <= 3; tick++) {
            assertEquals(tick, take(ticks));
        }
        String sql = "SELECT count(*) FROM messages WHERE address LIKE '%s%%'".formatted(queue.getQueueName());
        eventually("0", () -> Broker.query(sql));
        assertNull(ticks.poll());
    }

    @Test
    @DiffersFromArtemis
    void aDeadLetterThatIsResentWithItsOldDelayWaitsAgain() throws Exception {
        Queue failing = queue("two-attempts");
        send(failing, "retry me", Map.of("AMQ_SCHEDULED_DELAY", 1500L, "_AMQ_DUPL_ID", "order 7"));
        failTwice(failing);
        start(routes -> routes.from(uri(deadLetters(failing)))
                .setHeader("AMQ_SCHEDULED_DELAY", routes.constant(1500L))
                .toD("jms:queue:${header.x_opt_ORIG_QUEUE}"));
        Message again = expect(session.createConsumer(failing), "retry me");
        assertTrue(now() >= again.getJMSTimestamp() + 1500);
        assertEquals("delivery-limit", again.getStringProperty("x_opt_dead_letter_reason"));
    }

    @Test
    @DiffersFromArtemis
    void aDeadLetterThatIsSentBackSparesANewerMessageWithItsScheduleId() throws Exception {
        Queue failing = queue("two-attempts");
        send(failing, "older", Map.of("AMQ_SCHEDULED_DELAY", 50L, "x_opt_schedule_id", "reminder"));
        failTwice(failing);
        send(failing, "newer", Map.of("AMQ_SCHEDULED_DELAY", HOUR, "x_opt_schedule_id", "reminder"));
        forward(deadLetters(failing), failing);
        expectOnly(failing, "older");
        String sql = "SELECT body FROM messages WHERE address = '%s' AND state = 'scheduled'";
        eventually("newer", () -> Broker.query(sql.formatted(failing.getQueueName())));
    }
}
