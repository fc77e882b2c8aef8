package duemq;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import jakarta.jms.*;
import java.util.Map;
import org.apache.qpid.jms.JmsQueue;
import org.apache.qpid.jms.JmsTopic;
import org.junit.jupiter.api.Test;

/** Link options, receipts, and the settings in broker.toml, as a JMS application meets them. */
@DiffersFromArtemis
class ExtensionTest extends JmsTest {
    private Queue withOptions(String options) throws JMSException {
        return new JmsQueue(queue.getQueueName() + "?" + options);
    }

    @Test
    void visibilityHandsAStuckMessageToAnotherConsumer() throws Exception {
        Session stuck = connect(NO_PREFETCH).createSession(Session.CLIENT_ACKNOWLEDGE);
        send(queue, "job");
        long timeout = now() + 700;
        expect(stuck.createConsumer(withOptions("visibility=700ms")), "job");
        assertEquals(2, deliveryCount(expectNotBefore(timeout, session.createConsumer(queue), "job")));
    }

    @Test
    void theConsumerWithPriorityGetsEverything() throws Exception {
        MessageConsumer standby = session.createConsumer(queue);
        MessageConsumer preferred = session.createConsumer(withOptions("priority=5"));
        send(queue, numbers(10));
        expect(preferred, numbers(10));
        expectOnly(standby);
    }

    @Test
    void startReplaysARetainedTopic() throws Exception {
        Topic retained = topic("retained");
        send(retained, "a", "b");
        expectOnly(session.createConsumer(new JmsTopic(retained.getTopicName() + "?start=first")), "a", "b");
    }

    @Test
    void aBadOptionRefusesTheLink() {
        JMSException refusal =
                assertThrows(JMSException.class, () -> session.createConsumer(withOptions("visibility=soon")));
        assertTrue(refusal.getMessage().contains("visibility"), refusal.getMessage());
    }

    @Test
    void aNamedProducerIsDeduplicatedBySequence() throws Exception {
        for (long sequence : new long[] {1, 2, 2, 1, 5}) {
            send(withOptions("producer-name=till"), "sale " + sequence, Map.of("x_opt_sequence_id", sequence));
        }
        expectOnly(queue, "sale 1", "sale 2", "sale 5");
    }

    @Test
    void aReceiptNamesTheSendAndItsDuplicate() throws Exception {
        Queue receiptQueue = session.createTemporaryQueue();
        MessageConsumer receipts = session.createConsumer(receiptQueue);
        long due = now() + HOUR;
        Map<String, Object> properties =
                Map.of("x_opt_receipt_to", receiptQueue.getQueueName(), "_AMQ_DUPL_ID", "one", DELIVER_AT, due);
        Message sent = send(queue, "a", properties);
        Message resent = send(queue, "a", properties);

        Message first = receive(receipts);
        assertEquals(sent.getJMSMessageID(), first.getJMSCorrelationID());
        assertEquals(due, first.getLongProperty("x_opt_delivery_time"));
        assertFalse(first.getBooleanProperty("x_opt_duplicate"));
        Message second = receive(receipts);
        assertEquals(resent.getJMSMessageID(), second.getJMSCorrelationID());
        assertTrue(second.getBooleanProperty("x_opt_duplicate"));
        assertEquals(first.getLongProperty("x_opt_journal_id"), second.getLongProperty("x_opt_journal_id"));
    }

    @Test
    void rollbacksEndInTheDeadLetterQueue() throws Exception {
        Queue limited = queue("two-attempts");
        send(limited, "poison");
        Session work = transacted();
        MessageConsumer consumer = work.createConsumer(limited);
        for (int attempt = 0; attempt < 2; attempt++) {
            expect(consumer, "poison");
            work.rollback();
        }
        expectOnly(deadLetters(limited), "poison");
        expectOnly(consumer);
    }

    @Test
    void aRollbackWaitsForTheRetryDelay() throws Exception {
        send(queue("slow-retry"), "job");
        Session work = transacted();
        MessageConsumer consumer = work.createConsumer(queue("slow-retry"));
        expect(consumer, "job");
        long due = now() + 700;
        work.rollback();
        expectNotBefore(due, consumer, "job");
    }

    @Test
    void aFullQueueFailsTheSend() throws Exception {
        send(queue("holds-two"), "a", "b");
        assertThrows(ResourceAllocationException.class, () -> send(queue("holds-two"), "c"));
        expectOnly(queue("holds-two"), "a", "b");
    }

    @Test
    void aBatchThatDoesNotFitRollsBackWhole() throws Exception {
        Topic bounded = topic("lags-two");
        MessageConsumer subscriber = connect(NO_PREFETCH).createSession().createConsumer(bounded);
        Session work = transacted();
        send(work, queue, "fits");
        assertThrows(JMSException.class, () -> {
            send(work, bounded, "a", "b", "c");
            work.commit();
        });
        expectOnly(subscriber);
        expectOnly(queue);
    }

    @Test
    void theJournalListsSubscriptions() throws Exception {
        session.createSharedDurableConsumer(topic, unique, "n > 0").close();
        send(topic, "a", Map.of("n", 1));
        String sql = "SELECT selector, backlog FROM subscriptions WHERE topic = '%s'".formatted(topic.getTopicName());
        eventually("n > 0|1", () -> Broker.query(sql));
    }
}
