package duemq;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import jakarta.jms.*;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class TemporaryDestinationTest extends JmsTest {
    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void requestAndReply(boolean byTopic) throws Exception {
        Destination replyTo = byTopic ? session.createTemporaryTopic() : session.createTemporaryQueue();
        MessageConsumer replies = session.createConsumer(replyTo);
        Message request = session.createTextMessage("ping");
        request.setJMSReplyTo(replyTo);
        session.createProducer(queue).send(request);

        Session server = connect().createSession();
        Message received = expect(server.createConsumer(queue), "ping");
        Message reply = server.createTextMessage("pong");
        reply.setJMSCorrelationID(received.getJMSMessageID());
        server.createProducer(null).send(received.getJMSReplyTo(), reply);

        assertEquals(request.getJMSMessageID(), expect(replies, "pong").getJMSCorrelationID());
    }

    @Test
    void aTemporaryQueueKeepsMessagesBetweenConsumers() throws Exception {
        Queue temporary = session.createTemporaryQueue();
        send(connect().createSession(), temporary, "a");
        expectOnly(temporary, "a");
        send(temporary, "b");
        expectOnly(temporary, "b");
    }

    @Test
    void aTemporaryTopicFansOut() throws Exception {
        Topic temporary = session.createTemporaryTopic();
        MessageConsumer first = session.createConsumer(temporary);
        MessageConsumer second = session.createConsumer(temporary);
        send(temporary, "a");
        expectOnly(first, "a");
        expectOnly(second, "a");
    }

    @Test
    void aTemporaryQueueOutlivesItsSession() throws Exception {
        Connection connection = connect();
        Queue temporary;
        try (Session creator = connection.createSession()) {
            temporary = creator.createTemporaryQueue();
        }
        send(temporary, "a");
        expectOnly(connection.createSession().createConsumer(temporary), "a");
    }

    @ParameterizedTest
    @DiffersFromArtemis
    @ValueSource(booleans = {false, true})
    void aLateReplyIsRefused(boolean ownerLeaves) throws Exception {
        Connection owner = connect();
        Session requester = owner.createSession();
        TemporaryQueue temporary = requester.createTemporaryQueue();
        Message request = requester.createMessage();
        request.setJMSReplyTo(temporary);
        requester.createProducer(queue).send(request);
        Destination replyTo = receive(session.createConsumer(queue)).getJMSReplyTo();
        if (ownerLeaves) {
            owner.close();
        } else {
            temporary.delete();
        }
        assertThrows(InvalidDestinationException.class, () -> send(replyTo, "too late"));
    }
}
