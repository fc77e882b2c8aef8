package duemq;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import jakarta.jms.*;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.apache.qpid.jms.JmsQueue;
import org.junit.jupiter.api.Test;

class TransactionTest extends JmsTest {
    private final Queue other = queue("other");

    @Test
    void sendsToSeveralAddressesAppearAtTheCommit() throws Exception {
        MessageConsumer subscriber = session.createConsumer(topic);
        Session work = transacted("jms.forceSyncSend=true");
        send(work, queue, "a", "b");
        send(work, other, "c");
        send(work, topic, "d");
        expectOnly(queue);
        expectOnly(subscriber);
        work.commit();
        expectOnly(queue, "a", "b");
        expectOnly(other, "c");
        expectOnly(subscriber, "d");
    }

    @Test
    @DiffersFromArtemis
    void aSendThatCrossesTheEndOfItsLinkFailsTheCommit() throws Exception {
        Queue named = new JmsQueue(other.getQueueName() + "?producer-name=billing");
        try (Cable cable = new Cable();
                Connection connection = connectTo(cable.url())) {
            Session work = connection.createSession(Session.SESSION_TRANSACTED);
            MessageProducer stolen = work.createProducer(named);
            send(work, queue, "debit");

            CompletableFuture<Void> replies = cable.holdReplies();
            session.createProducer(named);
            stolen.send(work.createTextMessage("credit"));
            replies.completeOnTimeout(null, 500, TimeUnit.MILLISECONDS);
            String failure = assertThrows(JMSException.class, work::commit).getMessage();
            assertTrue(failure.contains("amqp:transaction:rollback"), failure);
            expectOnly(queue);
            expectOnly(other);

            send(work, queue, "debit");
            send(work, named, "credit");
            work.commit();
        }
        expectOnly(queue, "debit");
        expectOnly(other, "credit");
    }

    @Test
    void aRollbackDiscardsSends() throws Exception {
        Session work = transacted();
        send(work, queue, "discarded");
        work.rollback();
        send(work, queue, "kept");
        work.commit();
        expectOnly(queue, "kept");
    }

    @Test
    void anEmptyTransactionEndsEitherWay() throws Exception {
        Session work = transacted();
        work.commit();
        work.rollback();
        send(work, queue, "a");
        work.commit();
        expectOnly(queue, "a");
    }

    @Test
    void aCommitRemovesWhatWasConsumed() throws Exception {
        send(queue, "a", "b", "c");
        try (Session work = transacted()) {
            expect(work.createConsumer(queue), "a", "b");
            work.commit();
        }
        expectOnly(queue, "c");
    }

    @Test
    void aRollbackRedeliversInOrderAndCountsOnlyWhatWasConsumed() throws Exception {
        send(queue, "a", "b", "c");
        Session work = transacted();
        MessageConsumer consumer = work.createConsumer(queue);
        expect(consumer, "a", "b");
        work.rollback();
        assertEquals(2, deliveryCount(expect(consumer, "a")));
        assertEquals(2, deliveryCount(expect(consumer, "b")));
        assertEquals(1, deliveryCount(expect(consumer, "c")));
    }

    @Test
    void aMoveIsAllOrNothing() throws Exception {
        send(queue, "order");
        try (Session work = transacted()) {
            MessageConsumer consumer = work.createConsumer(queue);
            expect(consumer, "order");
            send(work, other, "first try");
            work.rollback();
            expect(consumer, "order");
            send(work, other, "second try");
            work.commit();
        }
        expectOnly(queue);
        expectOnly(other, "second try");
    }

    @Test
    void aConsumerMayCloseBeforeTheCommit() throws Exception {
        send(queue, "a", "b");
        try (Session work = transacted()) {
            try (MessageConsumer consumer = work.createConsumer(queue)) {
                expect(consumer, "a");
            }
            work.commit();
        }
        expectOnly(queue, "b");
    }

    @Test
    void closingTheSessionRollsBack() throws Exception {
        send(queue, "order");
        try (Session work = transacted()) {
            expect(work.createConsumer(queue), "order");
            send(work, other, "invoice");
        }
        assertTrue(expect(session.createConsumer(queue), "order").getJMSRedelivered());
        expectOnly(other);
    }

    @Test
    void aLostConnectionRollsBack() throws Exception {
        send(queue, "order");
        try (Cable cable = new Cable()) {
            Session work = connectTo(cable.url() + "?jms.forceSyncSend=true").createSession(Session.SESSION_TRANSACTED);
            expect(work.createConsumer(queue), "order");
            send(work, other, "invoice");
        }
        assertTrue(expect(session.createConsumer(queue), "order").getJMSRedelivered());
        expectOnly(other);
    }

    @Test
    void sessionsOfOneConnectionAreIndependent() throws Exception {
        Connection connection = connect();
        Session first = connection.createSession(Session.SESSION_TRANSACTED);
        Session second = connection.createSession(Session.SESSION_TRANSACTED);
        send(first, queue, "discarded");
        send(second, queue, "kept");
        first.rollback();
        second.commit();
        expectOnly(queue, "kept");
    }

    @Test
    void aTransactionMayOutgrowTheCredit() throws Exception {
        try (Session work = transacted()) {
            send(work, queue, numbers(2500));
            work.commit();
            expect(work.createConsumer(queue), numbers(2500));
            work.commit();
        }
        expectOnly(queue);
    }

    @Test
    void aSubscriberRollsBackAlone() throws Exception {
        Session work = transacted();
        MessageConsumer undecided = work.createConsumer(topic);
        MessageConsumer bystander = session.createConsumer(topic);
        send(topic, "a");
        expect(undecided, "a");
        work.rollback();
        assertTrue(expect(undecided, "a").getJMSRedelivered());
        expectOnly(bystander, "a");
    }

    @Test
    void scheduledSendsJoinTheTransaction() throws Exception {
        Session work = transacted();
        MessageProducer producer = work.createProducer(queue);
        producer.setDeliveryDelay(700);
        producer.send(work.createTextMessage("discarded"));
        work.rollback();
        long due = now() + 700;
        producer.send(work.createTextMessage("kept"));
        work.commit();
        MessageConsumer consumer = session.createConsumer(queue);
        expectNotBefore(due, consumer, "kept");
        expectOnly(consumer);
    }

    @Test
    @DiffersFromArtemis
    void cancelsJoinTheTransaction() throws Exception {
        Map<String, String> cancel = Map.of("x_opt_schedule_cancel", "reminder");
        send(queue, "later", Map.of(DELIVER_AT, now() + HOUR, "x_opt_schedule_id", "reminder"));
        Session work = transacted();
        send(work, queue, "", cancel);
        work.rollback();
        // This commit would fail if the first cancel had taken effect.
        send(work, queue, "", cancel);
        send(work, other, "cancelled");
        work.commit();
        assertThrows(InvalidDestinationException.class, () -> send(queue, "", cancel));
        expectOnly(other, "cancelled");
    }

    @Test
    @DiffersFromArtemis
    void aCancelThatComesTooLateFailsTheTransaction() throws Exception {
        Session work = transacted();
        send(work, other, "cancelled");
        assertThrows(JMSException.class, () -> {
            send(work, queue, "", Map.of("x_opt_schedule_cancel", "unknown"));
            work.commit();
        });
        expectOnly(other);
    }

    @Test
    @DiffersFromArtemis
    void aDuplicateIsDroppedAndTheRestCommits() throws Exception {
        send(queue, "first", Map.of("_AMQ_DUPL_ID", "one"));
        Session work = transacted();
        send(work, queue, "again", Map.of("_AMQ_DUPL_ID", "one"));
        send(work, queue, "new");
        work.commit();
        expectOnly(queue, "first", "new");
    }

    @Test
    void aRollbackAfterTheConsumerClosedRedelivers() throws Exception {
        send(queue, "a", "b");
        Session work = transacted(NO_PREFETCH);
        try (MessageConsumer consumer = work.createConsumer(queue)) {
            expect(consumer, "a");
        }
        expectOnly(queue, "b");
        work.rollback();
        assertEquals(2, deliveryCount(expect(session.createConsumer(queue), "a")));
    }

    @Test
    void aDurableSubscriberMayCloseBeforeTheCommit() throws Exception {
        try (Connection connection = connect(clientId())) {
            Session work = connection.createSession(Session.SESSION_TRANSACTED);
            try (MessageConsumer subscriber = work.createDurableConsumer(topic, "name")) {
                send(topic, "a", "b");
                expect(subscriber, "a");
            }
            work.commit();
        }
        expectOnly(transacted(clientId()).createDurableConsumer(topic, "name"), "b");
    }

    @Test
    void aTransactionReachesATemporaryQueue() throws Exception {
        Queue temporary = session.createTemporaryQueue();
        Session work = transacted();
        send(work, temporary, "reply");
        send(work, queue, "record");
        work.commit();
        expectOnly(temporary, "reply");
        expectOnly(queue, "record");
    }
}
