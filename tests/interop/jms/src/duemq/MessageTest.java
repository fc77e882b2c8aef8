package duemq;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNull;

import jakarta.jms.*;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.UUID;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class MessageTest extends JmsTest {
    private Message roundTrip(Message message) throws JMSException {
        session.createProducer(queue).send(message);
        return receive(session.createConsumer(queue));
    }

    @Test
    void text() throws Exception {
        assertEquals("żółć 🕔", ((TextMessage) roundTrip(session.createTextMessage("żółć 🕔"))).getText());
    }

    @Test
    void nullText() throws Exception {
        assertNull(((TextMessage) roundTrip(session.createTextMessage())).getText());
    }

    @Test
    void noBody() throws Exception {
        assertNull(roundTrip(session.createMessage()).getBody(Object.class));
    }

    @ParameterizedTest
    @ValueSource(ints = {1, 3_000_000})
    void bytes(int size) throws Exception {
        byte[] body = new byte[size];
        new Random(size).nextBytes(body);
        BytesMessage message = session.createBytesMessage();
        message.writeBytes(body);
        assertArrayEquals(body, ((BytesMessage) roundTrip(message)).getBody(byte[].class));
    }

    @Test
    void map() throws Exception {
        MapMessage message = session.createMapMessage();
        message.setChar("char", 'é');
        message.setDouble("double", 0.5);
        message.setString("string", "value");
        assertEquals(Map.of("char", 'é', "double", 0.5, "string", "value"), roundTrip(message).getBody(Map.class));
    }

    @Test
    void stream() throws Exception {
        StreamMessage message = session.createStreamMessage();
        message.writeLong(7);
        message.writeString("seven");
        StreamMessage received = (StreamMessage) roundTrip(message);
        assertEquals(List.of(7L, "seven"), List.of(received.readObject(), received.readObject()));
    }

    @Test
    void object() throws Exception {
        UUID body = UUID.randomUUID();
        assertEquals(body, ((ObjectMessage) roundTrip(session.createObjectMessage(body))).getObject());
    }

    @Test
    void propertiesKeepTheirTypes() throws Exception {
        Map<String, Object> properties = Map.of(
                "aBoolean", true, "aByte", (byte) -1, "aShort", (short) 2, "anInt", 3,
                "aLong", 4L, "aFloat", 5.5f, "aDouble", 6.5, "aString", "seven");
        send(queue, "body", properties);
        Message received = receive(session.createConsumer(queue));
        for (var property : properties.entrySet()) {
            assertEquals(property.getValue(), received.getObjectProperty(property.getKey()));
        }
    }

    @ParameterizedTest
    @ValueSource(ints = {DeliveryMode.PERSISTENT, DeliveryMode.NON_PERSISTENT})
    void headers(int deliveryMode) throws Exception {
        Message sent = session.createTextMessage("body");
        sent.setJMSCorrelationID("correlation");
        sent.setJMSType("type");
        sent.setJMSReplyTo(topic);
        sent.setStringProperty("JMSXGroupID", "group");
        sent.setIntProperty("JMSXGroupSeq", 3);
        session.createProducer(queue).send(sent, deliveryMode, 7, HOUR);

        Message received = receive(session.createConsumer(queue));
        assertEquals(sent.getJMSMessageID(), received.getJMSMessageID());
        assertEquals(sent.getJMSTimestamp(), received.getJMSTimestamp());
        assertEquals(sent.getJMSExpiration(), received.getJMSExpiration());
        assertEquals(sent.getJMSDeliveryTime(), received.getJMSDeliveryTime());
        assertEquals("correlation", received.getJMSCorrelationID());
        assertEquals("type", received.getJMSType());
        assertEquals(topic, received.getJMSReplyTo());
        assertEquals(queue, received.getJMSDestination());
        assertEquals(deliveryMode, received.getJMSDeliveryMode());
        assertEquals(7, received.getJMSPriority());
        assertEquals("group", received.getStringProperty("JMSXGroupID"));
        assertEquals(3, received.getIntProperty("JMSXGroupSeq"));
        assertFalse(received.getJMSRedelivered());
        assertEquals(1, deliveryCount(received));
    }

    @ParameterizedTest
    @ValueSource(strings = {"PREFIXED_UUID_STRING", "UUID", "UUID_STRING"})
    void messageIdsOfEveryKind(String kind) throws Exception {
        Message sent = send(connect("jms.messageIDPolicy.messageIDType=" + kind).createSession(), queue, "a", Map.of());
        assertEquals(sent.getJMSMessageID(), receive(session.createConsumer(queue)).getJMSMessageID());
    }

    @Test
    void aBinaryCorrelationId() throws Exception {
        Message message = session.createMessage();
        message.setJMSCorrelationIDAsBytes(new byte[] {0, -1});
        assertArrayEquals(new byte[] {0, -1}, roundTrip(message).getJMSCorrelationIDAsBytes());
    }
}
