package duemq;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import jakarta.jms.*;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.atomic.AtomicBoolean;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class AcknowledgementTest extends JmsTest {
    // Qpid JMS's own modes, and the outcomes that its JMS_AMQP_ACK_TYPE property picks.
    private static final int PRE_ACKNOWLEDGE = 100;
    private static final int INDIVIDUAL_ACKNOWLEDGE = 101;
    private static final int NO_ACKNOWLEDGE = 257;
    private static final int REJECTED = 2;
    private static final int RELEASED = 3;
    private static final int MODIFIED_FAILED = 4;

    private static void settle(Message message, int outcome) throws JMSException {
        message.setIntProperty("JMS_AMQP_ACK_TYPE", outcome);
        message.acknowledge();
    }

    private MessageConsumer manualConsumer(Queue from) throws JMSException {
        return connect().createSession(Session.CLIENT_ACKNOWLEDGE).createConsumer(from);
    }

    @ParameterizedTest
    @ValueSource(ints = {Session.AUTO_ACKNOWLEDGE, Session.DUPS_OK_ACKNOWLEDGE, PRE_ACKNOWLEDGE, NO_ACKNOWLEDGE})
    void receivingIsEnough(int mode) throws Exception {
        send(queue, "a", "b");
        try (Connection connection = connect()) {
            expect(connection.createSession(mode).createConsumer(queue), "a", "b");
        }
        expectOnly(queue);
    }

    @Test
    void clientModeAcknowledgesAllThatWasConsumed() throws Exception {
        send(queue, "a", "b", "c");
        try (Session manual = connect().createSession(Session.CLIENT_ACKNOWLEDGE)) {
            MessageConsumer consumer = manual.createConsumer(queue);
            expect(consumer, "a", "b").acknowledge();
            expect(consumer, "c");
        }
        MessageConsumer consumer = session.createConsumer(queue);
        Message again = expect(consumer, "c");
        assertTrue(again.getJMSRedelivered());
        assertEquals(2, deliveryCount(again));
        expectOnly(consumer);
    }

    @Test
    void individualModeAcknowledgesOneMessage() throws Exception {
        send(queue, "a", "b", "c");
        try (Session manual = connect().createSession(INDIVIDUAL_ACKNOWLEDGE)) {
            MessageConsumer consumer = manual.createConsumer(queue);
            Message middle = expect(consumer, "a", "b");
            expect(consumer, "c");
            middle.acknowledge();
        }
        expectOnly(queue, "a", "c");
    }

    @Test
    void recoverReplaysWhatIsUnacknowledged() throws Exception {
        send(queue, "a", "b");
        try (Session manual = connect().createSession(Session.CLIENT_ACKNOWLEDGE)) {
            MessageConsumer consumer = manual.createConsumer(queue);
            expect(consumer, "a", "b");
            manual.recover();
            Message again = expect(consumer, "a", "b");
            assertTrue(again.getJMSRedelivered());
            again.acknowledge();
        }
        expectOnly(queue);
    }

    @Test
    void prefetchedMessagesReturnAsNew() throws Exception {
        send(queue, "a", "b", "c");
        try (MessageConsumer consumer = session.createConsumer(queue)) {
            expect(consumer, "a");
        }
        MessageConsumer consumer = session.createConsumer(queue);
        assertFalse(expect(consumer, "b").getJMSRedelivered());
        assertFalse(expect(consumer, "c").getJMSRedelivered());
    }

    @Test
    void aThrowingListenerGetsTheMessageAgain() throws Exception {
        BlockingQueue<Message> calls = new LinkedBlockingQueue<>();
        AtomicBoolean failed = new AtomicBoolean();
        connect().createSession().createConsumer(queue).setMessageListener(message -> {
            calls.add(message);
            if (!failed.getAndSet(true)) {
                throw new RuntimeException("not this time");
            }
        });
        send(queue, "a");
        assertEquals("a", text(take(calls)));
        assertEquals("a", text(take(calls)));
    }

    @Test
    void onlyAFailureCountsAsADelivery() throws Exception {
        send(queue, "a");
        MessageConsumer consumer = manualConsumer(queue);
        settle(expect(consumer, "a"), RELEASED);
        Message released = expect(consumer, "a");
        assertEquals(1, deliveryCount(released));
        settle(released, MODIFIED_FAILED);
        assertEquals(2, deliveryCount(expect(consumer, "a")));
    }

    @Test
    @DiffersFromArtemis(sometimes = true)
    void aLostConnectionReturnsItsMessagesAsRedelivered() throws Exception {
        send(queue, "a", "b");
        try (Cable cable = new Cable()) {
            expect(connectTo(cable.url()).createSession(Session.CLIENT_ACKNOWLEDGE).createConsumer(queue), "a", "b");
        }
        MessageConsumer consumer = session.createConsumer(queue);
        assertTrue(expect(consumer, "a").getJMSRedelivered());
        assertTrue(expect(consumer, "b").getJMSRedelivered());
    }

    @Test
    void presettledSendsArrive() throws Exception {
        send(connect("jms.presettlePolicy.presettleProducers=true").createSession(), queue, numbers(50));
        expectOnly(queue, numbers(50));
    }

    @Test
    @DiffersFromArtemis
    void aRejectedMessageGoesToTheQueuesOwnDeadLetterQueue() throws Exception {
        send(queue, "poison", Map.of("customer", 7));
        MessageConsumer consumer = manualConsumer(queue);
        settle(expect(consumer, "poison"), REJECTED);
        Message dead = expect(session.createConsumer(deadLetters(queue)), "poison");
        assertEquals(7, dead.getIntProperty("customer"));
        expectOnly(consumer);
    }

    @Test
    void theTenthFailureIsTheLast() throws Exception {
        send(queue, "poison");
        MessageConsumer consumer = manualConsumer(queue);
        for (int attempt = 1; attempt <= 10; attempt++) {
            Message message = expect(consumer, "poison");
            assertEquals(attempt, deliveryCount(message));
            settle(message, MODIFIED_FAILED);
        }
        expectOnly(consumer);
    }

    @Test
    @DiffersFromArtemis
    void aMessageCanSetItsOwnDeliveryLimit() throws Exception {
        send(queue, "poison", Map.of("x_opt_delivery_limit", 1));
        settle(expect(manualConsumer(queue), "poison"), MODIFIED_FAILED);
        expectOnly(deadLetters(queue), "poison");
    }
}
