package duemq;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import jakarta.jms.*;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class SchedulingTest extends JmsTest {
    private static final String ID = "x_opt_schedule_id";
    private static final String CANCEL = "x_opt_schedule_cancel";

    private Message sendAfter(long delay, Destination to, String body) throws JMSException {
        MessageProducer producer = session.createProducer(to);
        producer.setDeliveryDelay(delay);
        Message message = session.createTextMessage(body);
        producer.send(message);
        return message;
    }

    @Test
    void deliveryDelayHoldsAMessageOnQueuesAndTopics() throws Exception {
        for (Destination destination : List.of(queue, topic)) {
            MessageConsumer consumer = session.createConsumer(destination);
            long due = sendAfter(800, destination, "later").getJMSDeliveryTime();
            assertEquals(due, expectNotBefore(due, consumer, "later").getJMSDeliveryTime());
        }
    }

    @Test
    void aScheduledMessageIsUnseenAndHoldsNothingBack() throws Exception {
        sendAfter(HOUR, queue, "later");
        send(queue, "now");
        eventually(List.of("now"), () -> browse(queue, null));
        expectOnly(queue, "now");
    }

    @Test
    @DiffersFromArtemis
    void aDueMessageJoinsTheBackOfTheQueue() throws Exception {
        send(queue, "waiting");
        sendAfter(300, queue, "due");
        eventually(2, () -> browse(queue, null).size());
        expectOnly(queue, "waiting", "due");
    }

    @Test
    @DiffersFromArtemis
    void aTopicPicksSubscribersWhenTheMessageFallsDue() throws Exception {
        long due = sendAfter(3000, topic, "later").getJMSDeliveryTime();
        expectNotBefore(due, session.createConsumer(topic), "later");
    }

    @ParameterizedTest
    @DiffersFromArtemis
    @ValueSource(strings = {DELIVER_AT, "x_opt_delivery_time", "x_opt_scheduled_enqueue_time"})
    void aPropertyNamesTheInstant(String property) throws Exception {
        MessageConsumer consumer = session.createConsumer(queue);
        long due = now() + 2000;
        send(queue, "later", Map.of(property, due));
        assertEquals(due, expectNotBefore(due, consumer, "later").getJMSDeliveryTime());
    }

    @ParameterizedTest
    @DiffersFromArtemis
    @ValueSource(strings = {"AMQ_SCHEDULED_DELAY", "x_opt_delivery_delay"})
    void aPropertyNamesTheDelay(String property) throws Exception {
        MessageConsumer consumer = session.createConsumer(queue);
        long due = now() + 2000;
        send(queue, "later", Map.of(property, 2000));
        expectNotBefore(due, consumer, "later");
    }

    @Test
    @DiffersFromArtemis
    void aTimeThatCannotBeMeantFailsTheSend() throws Exception {
        for (Object time : List.of("tomorrow", now() / 1000, -1L, true)) {
            JMSException refusal = assertThrows(JMSException.class, () -> send(queue, "a", Map.of(DELIVER_AT, time)));
            assertTrue(refusal.getMessage().contains(DELIVER_AT), refusal.getMessage());
        }
        expectOnly(queue);
    }

    @Test
    @DiffersFromArtemis
    void aTimeToLiveThatIsShorterThanTheDelayCountsFromTheDueTime() throws Exception {
        MessageConsumer consumer = session.createConsumer(queue);
        MessageProducer producer = session.createProducer(queue);
        producer.setDeliveryDelay(4000);
        producer.setTimeToLive(3900);
        producer.send(session.createTextMessage("a"));
        Message message = expect(consumer, "a");
        assertEquals(message.getJMSDeliveryTime() + 3900, message.getJMSExpiration());
    }

    @Test
    @DiffersFromArtemis
    void aScheduleIdReplacesThePendingMessage() throws Exception {
        send(queue, "first plan", Map.of(ID, "reminder", DELIVER_AT, now() + HOUR));
        long due = now() + 500;
        send(queue, "second plan", Map.of(ID, "reminder", DELIVER_AT, due));
        expectNotBefore(due, session.createConsumer(queue), "second plan");
        assertThrows(InvalidDestinationException.class, () -> send(queue, "", Map.of(CANCEL, "reminder")));
    }

    @Test
    @DiffersFromArtemis
    void aCancelSucceedsOnceAndOnlyOnItsAddress() throws Exception {
        send(queue, "later", Map.of(ID, "reminder", DELIVER_AT, now() + HOUR));
        assertThrows(InvalidDestinationException.class, () -> send(queue("other"), "", Map.of(CANCEL, "reminder")));
        send(queue, "", Map.of(CANCEL, "reminder"));
        assertThrows(InvalidDestinationException.class, () -> send(queue, "", Map.of(CANCEL, "reminder")));
        expectOnly(queue);
    }

    @Test
    @DiffersFromArtemis
    void activeMqClassicRepeatsWork() throws Exception {
        MessageConsumer consumer = session.createConsumer(queue);
        long start = now();
        send(queue, "tick", Map.of("AMQ_SCHEDULED_DELAY", 200L, "AMQ_SCHEDULED_PERIOD", 1500L, "AMQ_SCHEDULED_REPEAT", 2));
        for (int tick = 0; tick < 3; tick++) {
            expectNotBefore(start + 200 + 1500 * tick, consumer, "tick");
        }
        assertNull(consumer.receive(1700));
    }

    @Test
    @DiffersFromArtemis
    void theExampleRuns() throws Exception {
        String java = Path.of(System.getProperty("java.home"), "bin", "java").toString();
        String classPath = System.getProperty("java.class.path");
        Process example = new ProcessBuilder(java, "-cp", classPath, "Reminder", url(), queue.getQueueName())
                .redirectError(ProcessBuilder.Redirect.INHERIT)
                .start();
        assertEquals(List.of("Dentist, moved up"), example.inputReader().lines().toList());
        assertEquals(0, example.waitFor());
    }
}
