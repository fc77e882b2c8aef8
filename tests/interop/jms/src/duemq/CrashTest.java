package duemq;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import jakarta.jms.*;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.qpid.jms.JmsTopic;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.parallel.Execution;
import org.junit.jupiter.api.parallel.ExecutionMode;
import org.junit.jupiter.api.parallel.Isolated;

/** Each test kills the broker with SIGKILL, so nothing else runs beside it. */
@Isolated
@Execution(ExecutionMode.SAME_THREAD)
class CrashTest extends JmsTest {
    private void crash() throws Exception {
        Broker.crash();
        session = connect().createSession();
    }

    private Connection connectWithFailover() throws JMSException {
        return connectTo("failover:(" + Broker.URL + ")?failover.maxReconnectDelay=200");
    }

    @Test
    @DiffersFromArtemis
    void aScheduledMessageShowsInSqliteAndComesOnTime() throws Exception {
        long due = now() + 5000;
        send(queue, "pay invoice 7", Map.of(DELIVER_AT, due, "x_opt_key", "customer-3", "amount", 250));
        // This one's row shows the state however slow the machine is.
        send(queue, "pay invoice 8", Map.of(DELIVER_AT, due + HOUR, "x_opt_key", "customer-4", "amount", 99));
        String rows = "SELECT state, key, properties ->> 'amount', body FROM messages WHERE address = '%s' AND key = '%s'";
        eventually(
                "scheduled|customer-4|99|pay invoice 8",
                () -> Broker.query(rows.formatted(queue.getQueueName(), "customer-4")));
        String row = Broker.query(rows.formatted(queue.getQueueName(), "customer-3"));
        assertTrue(row.equals("scheduled|customer-3|250|pay invoice 7") || now() >= due, row);

        crash();
        MessageConsumer consumer = session.createConsumer(queue);
        long deliverable = Math.max(due, now());
        expectNotBefore(due, consumer, "pay invoice 7");
        assertTrue(now() < deliverable + 5000, "the delay started again");
        expectOnly(consumer);
    }

    @Test
    void whatWasCommittedSurvivesAndNothingElse() throws Exception {
        Queue invoices = queue("invoices");
        session.createSharedDurableConsumer(topic, unique).close();
        send(queue, "order 1", "order 2");
        send(queue("deduplicated"), "first", Map.of("_AMQ_DUPL_ID", "one"));
        Session work = transacted("jms.forceSyncSend=true");
        MessageConsumer orders = work.createConsumer(queue);
        expect(orders, "order 1");
        send(work, invoices, "invoice 1");
        send(work, topic, "event 1");
        work.commit();
        expect(orders, "order 2");
        send(work, invoices, "invoice 2");
        send(work, topic, "event 2");

        crash();
        expectOnly(queue, "order 2");
        expectOnly(invoices, "invoice 1");
        expectOnly(session.createSharedDurableConsumer(topic, unique), "event 1");
        send(queue("deduplicated"), "again", Map.of("_AMQ_DUPL_ID", "one"));
        expectOnly(queue("deduplicated"), "first");
    }

    @Test
    void aCrashAmidCommitsSplitsNoTransaction() throws Exception {
        Session work = transacted();
        AtomicInteger committed = new AtomicInteger();
        Thread sender = new Thread(() -> {
            try {
                MessageProducer producer = work.createProducer(null);
                for (String body : numbers(5000)) {
                    producer.send(queue("debits"), work.createTextMessage(body));
                    producer.send(queue("credits"), work.createTextMessage(body));
                    work.commit();
                    committed.incrementAndGet();
                }
            } catch (JMSException crashed) {
                // The last commit is in doubt.
            }
        });
        sender.start();
        eventually(true, () -> committed.get() >= 20);
        crash();
        sender.join();

        int stored = browse(queue("debits"), null).size();
        assertTrue(stored == committed.get() || stored == committed.get() + 1, stored + " of " + committed);
        expectOnly(queue("debits"), numbers(stored));
        expectOnly(queue("credits"), numbers(stored));
    }

    @Test
    void failoverCarriesOn() throws Exception {
        Connection connection = connectWithFailover();
        Session lasting = connection.createSession();
        MessageConsumer consumer = lasting.createConsumer(queue("incoming"));
        MessageConsumer subscriber = lasting.createSharedDurableConsumer(topic, unique);
        MessageProducer producer = lasting.createProducer(queue);
        producer.send(lasting.createTextMessage("before"));
        Session work = connection.createSession(Session.SESSION_TRANSACTED);
        send(work, queue, "interrupted");

        crash();
        producer.send(lasting.createTextMessage("after"));
        assertThrows(TransactionRolledBackException.class, work::commit);
        send(work, queue, "retried");
        work.commit();
        expectOnly(queue, "before", "after", "retried");
        send(queue("incoming"), "for the consumer");
        send(topic, "for the subscriber");
        expectOnly(consumer, "for the consumer");
        expectOnly(subscriber, "for the subscriber");
    }

    @Test
    @DiffersFromArtemis
    void nonPersistentMessagesSurviveToo() throws Exception {
        Session confirmed = connect("jms.forceSyncSend=true").createSession();
        confirmed.createProducer(queue).send(confirmed.createTextMessage("a"), DeliveryMode.NON_PERSISTENT, 4, 0);
        crash();
        expectOnly(queue, "a");
    }

    @Test
    @DiffersFromArtemis
    void scheduleIdsAndCancelsSurvive() throws Exception {
        for (String id : List.of("kept", "cancelled")) {
            send(queue, id, Map.of(DELIVER_AT, now() + HOUR, "x_opt_schedule_id", id));
        }
        send(queue, "", Map.of("x_opt_schedule_cancel", "cancelled"));
        crash();
        assertThrows(JMSException.class, () -> send(queue, "", Map.of("x_opt_schedule_cancel", "cancelled")));
        send(queue, "moved up", Map.of(DELIVER_AT, now() + 200, "x_opt_schedule_id", "kept"));
        expectOnly(queue, "moved up");
        String sql = "SELECT scheduled, ready FROM addresses WHERE name = '%s'".formatted(queue.getQueueName());
        eventually("0|0", () -> Broker.query(sql));
    }

    @Test
    @DiffersFromArtemis(sometimes = true)
    void failuresAreStillCountedAfterwards() throws Exception {
        send(queue, "a");
        Session work = transacted(NO_PREFETCH);
        MessageConsumer consumer = work.createConsumer(queue);
        for (int attempt = 0; attempt < 2; attempt++) {
            expect(consumer, "a");
            work.rollback();
        }
        send(queue("later"), "synced after the rollbacks");
        crash();
        assertEquals(3, deliveryCount(expect(session.createConsumer(queue), "a")));
    }

    @Test
    void aSubscriptionKeepsItsPatternAndSelector() throws Exception {
        Topic pattern = new JmsTopic(unique + ".*");
        connect(clientId()).createSession().createDurableConsumer(pattern, "name", "n > 0", false);
        send(new JmsTopic(unique + ".eu"), "before", Map.of("n", 1));
        crash();
        send(new JmsTopic(unique + ".us"), "filtered", Map.of("n", 0));
        send(new JmsTopic(unique + ".us"), "after", Map.of("n", 1));
        Session owner = connect(clientId()).createSession();
        expectOnly(owner.createDurableConsumer(pattern, "name", "n > 0", false), "before", "after");
    }

    @Test
    @DiffersFromArtemis
    void aRepeatCarriesOnAndRepeatsNoTick() throws Exception {
        send(queue, "tick", Map.of("AMQ_SCHEDULED_PERIOD", 200, "AMQ_SCHEDULED_REPEAT", -1, "x_opt_schedule_id", "clock"));
        eventually(true, () -> browse(queue, null).size() >= 2);
        crash();
        int ticks = browse(queue, null).size() + 2;
        MessageConsumer consumer = session.createConsumer(queue);
        long previous = 0;
        for (int tick = 0; tick < ticks; tick++) {
            long due = receive(consumer).getJMSDeliveryTime();
            assertTrue(previous < due && due <= now(), "tick " + tick);
            previous = due;
        }
        send(queue, "", Map.of("x_opt_schedule_cancel", "clock"));
    }

    @Test
    void workersMoveEachMessageExactlyOnceThroughRollbacksAndACrash() throws Exception {
        Session filler = transacted();
        for (String body : numbers(600)) {
            send(filler, queue, body, Map.of("JMSXGroupID", "group" + Integer.parseInt(body) % 7));
        }
        filler.commit();
        AtomicInteger commits = new AtomicInteger();
        for (int worker = 0; worker < 3; worker++) {
            Session work = connectWithFailover().createSession(Session.SESSION_TRANSACTED);
            MessageProducer producer = work.createProducer(queue("done"));
            work.createConsumer(queue).setMessageListener(message -> {
                try {
                    producer.send(work.createTextMessage(text(message)));
                    if (text(message).endsWith("13") && deliveryCount(message) == 1) {
                        work.rollback();
                    } else {
                        work.commit();
                        commits.incrementAndGet();
                    }
                } catch (JMSException interrupted) {
                    // The broker has rolled the transaction back, or committed it whole.
                }
            });
        }
        eventually(true, () -> commits.get() >= 50);
        crash();

        MessageConsumer done = session.createConsumer(queue("done"));
        int[] nextInGroup = {0, 1, 2, 3, 4, 5, 6};
        for (int moved = 0; moved < 600; moved++) {
            int number = Integer.parseInt(text(receive(done)));
            assertEquals(nextInGroup[number % 7], number);
            nextInGroup[number % 7] += 7;
        }
        expectOnly(done);
    }
}
