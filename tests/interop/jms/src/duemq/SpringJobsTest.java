package duemq;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import jakarta.jms.*;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import org.apache.qpid.jms.JmsConnectionFactory;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.parallel.Execution;
import org.junit.jupiter.api.parallel.ExecutionMode;
import org.junit.jupiter.api.parallel.Isolated;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.context.event.ContextRefreshedEvent;
import org.springframework.context.event.EventListener;
import org.springframework.jms.core.JmsMessagingTemplate;
import org.springframework.jms.core.JmsTemplate;

/** Spring services that declare their jobs as they start. Some tests kill the broker. */
@Isolated
@Execution(ExecutionMode.SAME_THREAD)
class SpringJobsTest extends JmsTest {
    private static final long DAY = 24 * HOUR;

    record Job(JmsTemplate template, Queue queue, String body, Map<String, Object> headers) {
        @EventListener(ContextRefreshedEvent.class)
        void declare() {
            template.convertAndSend(queue, body, message -> {
                for (var header : headers.entrySet()) {
                    message.setObjectProperty(header.getKey(), header.getValue());
                }
                return message;
            });
        }
    }

    private JmsTemplate template() {
        JmsTemplate template = new JmsTemplate(new JmsConnectionFactory(url()));
        template.setReceiveTimeout(patience);
        return template;
    }

    private static Map<String, Object> every(long period, int further) {
        return Map.of("x_opt_schedule_id", "job", "AMQ_SCHEDULED_PERIOD", period, "AMQ_SCHEDULED_REPEAT", further);
    }

    private void startInstances(int count, JmsTemplate template, String body, Map<String, Object> headers) {
        IntStream.range(0, count).parallel().forEach(_ -> {
            try (var instance = new AnnotationConfigApplicationContext()) {
                instance.registerBean(Job.class, () -> new Job(template, queue, body, headers));
                instance.refresh();
            }
        });
    }

    private void crash() throws Exception {
        Broker.crash();
        session = connect().createSession();
    }

    private String pending(String columns) throws Exception {
        String sql = "SELECT %s FROM messages WHERE address = '%s' AND state = 'scheduled'";
        return Broker.query(sql.formatted(columns, queue.getQueueName()));
    }

    @Test
    @DiffersFromArtemis
    void twentyInstancesDeclareOneHourlyJobAcrossACrash() throws Exception {
        startInstances(10, template(), "report", every(HOUR, -1));
        eventually("report", () -> pending("body"));
        long next = expect(session.createConsumer(queue), "report").getJMSDeliveryTime() + HOUR;
        String due = "CAST(round((julianday(due_at) - julianday('1970-01-01')) * 86400000) AS INTEGER)";
        eventually(Long.toString(next), () -> pending(due));
        String before = pending("id, properties");
        // A send is synced, and the acknowledgement before it with it.
        send(queue("other"), "sync");

        crash();
        startInstances(10, template(), "report", every(HOUR, -1));
        expectOnly(queue);
        assertEquals(before, pending("id, properties"));

        // This template also adds the time of sending as a property.
        var messaging = new JmsMessagingTemplate(template());
        for (int instance = 0; instance < 3; instance++) {
            messaging.convertAndSend(queue, "report, version 2", every(HOUR, -1));
        }
        eventually("report, version 2|" + next, () -> pending("body, " + due));
        expectOnly(queue);
    }

    @Test
    @DiffersFromArtemis
    void instancesThatKeepStartingNeitherAddNorLoseATick() throws Exception {
        JmsTemplate template = template();
        template.setSessionTransacted(true);
        template.setDeliveryDelay(100);
        for (int version = 0; browse(queue, null).size() < 10; version++) {
            startInstances(2, template, "version " + version / 3, every(150, -1));
        }
        send(queue, "", Map.of("x_opt_schedule_cancel", "job"));
        int ticks = browse(queue, null).size();
        MessageConsumer consumer = session.createConsumer(queue);
        long first = receive(consumer).getJMSDeliveryTime();
        for (int tick = 2; tick <= ticks; tick++) {
            Message message = receive(consumer);
            assertEquals(
                    List.of((long) tick, first + 150L * (tick - 1)),
                    List.of(message.getLongProperty("x_opt_schedule_tick"), message.getJMSDeliveryTime()));
        }
    }

    @Test
    @DiffersFromArtemis
    void aDailyJobWithAStartInThePastKeepsItsTimeOfDay() throws Exception {
        long start = now() - 400 * DAY - 6 * HOUR;
        startInstances(3, template(), "backup", Map.of(
                "x_opt_schedule_id", "job", "AMQ_SCHEDULED_PERIOD", DAY, "AMQ_SCHEDULED_REPEAT", -1, DELIVER_AT, start));
        eventually(Long.toString((start + 401 * DAY) / 1000), () -> pending("unixepoch(due_at)"));
        expectOnly(queue);
    }

    @Test
    @DiffersFromArtemis
    void aTimeToLiveCountsFromEachDueTime() throws Exception {
        JmsTemplate template = template();
        template.setExplicitQosEnabled(true);
        template.setTimeToLive(2000);
        var messaging = new JmsMessagingTemplate(template);
        messaging.convertAndSend(queue("tomorrow"), "reminder", Map.of(DELIVER_AT, now() + DAY));
        MessageConsumer consumer = session.createConsumer(queue);
        messaging.convertAndSend(queue, "tick", Map.of(
                "AMQ_SCHEDULED_DELAY", 2200L, "AMQ_SCHEDULED_PERIOD", 300L, "AMQ_SCHEDULED_REPEAT", 1));
        for (int tick = 0; tick < 2; tick++) {
            Message message = expect(consumer, "tick");
            assertTrue(message.getJMSDeliveryTime() > message.getJMSTimestamp() + 2000);
            assertEquals(message.getJMSDeliveryTime() + 2000, message.getJMSExpiration());
        }
    }

    @Test
    @DiffersFromArtemis
    void aTickThatIsSentOnWithItsHeadersDoesNotRepeat() throws Exception {
        var messaging = new JmsMessagingTemplate(template());
        Queue onward = queue("onward");
        startInstances(1, template(), "tick", every(200, 2));
        for (int tick = 0; tick < 3; tick++) {
            messaging.send(onward, messaging.receive(queue));
        }
        Thread.sleep(500);
        expectOnly(onward, "tick", "tick", "tick");
    }
}
