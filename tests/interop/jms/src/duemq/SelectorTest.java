package duemq;

import static org.junit.jupiter.api.Assertions.assertThrows;

import jakarta.jms.*;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

class SelectorTest extends JmsTest {
    private void sendSamples(Destination to) throws JMSException {
        send(to, "a", Map.of("colour", "red", "size", 1, "price", 1.5, "sale", true));
        send(to, "b", Map.of("colour", "green", "size", 20L, "price", 10f, "sale", false));
        send(to, "c", Map.of("colour", "it's 5%", "size", -3));
        send(to, "d", Map.of());
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', quoteCharacter = '"', textBlock = """
            colour = 'red'                              | a
            colour <> 'red' AND colour IS NOT NULL      | b c
            colour = 'it''s 5%'                         | c
            size > 1 OR price < 2                       | a b
            size * 2 + 1 >= 41                          | b
            -size = 3                                   | c
            price / 2 = 5.0                             | b
            size BETWEEN -3 AND 1                       | a c
            size NOT BETWEEN -3 AND 1                   | b
            colour IN ('red', 'green')                  | a b
            colour NOT IN ('red', 'green')              | c
            size NOT IN ('a') OR sale                   | a
            colour LIKE '_re%'                          | b
            colour NOT LIKE 'r%'                        | b c
            colour LIKE '%!%' ESCAPE '!'                | c
            price IS NULL                               | c d
            sale                                        | a
            sale = FALSE                                | b
            NOT (price > 5)                             | a
            price > 5 OR size < 0                       | b c
            NOT (price > 5 AND size > 0)                | a c
            size = 1 or size = 20 and colour = 'green'  | a b
            Colour IS NULL AND size = 1                 | a
            size < 1.5E1 AND size > 0                   | a
            """)
    void picksFromQueuesAndTopics(String selector, String matches) throws Exception {
        MessageConsumer subscriber = session.createConsumer(topic, selector);
        sendSamples(topic);
        expectOnly(subscriber, matches.split(" "));
        sendSamples(queue);
        expectOnly(session.createConsumer(queue, selector), matches.split(" "));
    }

    @ParameterizedTest
    @ValueSource(strings = {"hyphenated_props:colour = 'green'", "convert_string_expressions:size = '20'"})
    void takesArtemisPrefixes(String selector) throws Exception {
        Session unchecked = connect("jms.validateSelector=false").createSession();
        sendSamples(queue);
        expectOnly(unchecked.createConsumer(queue, selector), "b");
    }

    @ParameterizedTest
    @ValueSource(strings = {
        "JMSPriority > 6",
        "JMSType = 'urgent'",
        "JMSCorrelationID = 'order-7'",
        "JMSXGroupID = 'group'",
        "JMSDeliveryMode = 'NON_PERSISTENT'",
        "JMSTimestamp > 0 AND JMSType IS NOT NULL",
    })
    void readsHeaders(String selector) throws Exception {
        send(queue, "plain");
        Message special = session.createTextMessage("special");
        special.setJMSType("urgent");
        special.setJMSCorrelationID("order-7");
        special.setStringProperty("JMSXGroupID", "group");
        session.createProducer(queue).send(special, DeliveryMode.NON_PERSISTENT, 7, 0);
        expectOnly(session.createConsumer(queue, selector), "special");
    }

    @Test
    void findsAMessageById() throws Exception {
        send(queue, "other");
        String id = send(queue, "wanted", Map.of()).getJMSMessageID();
        expectOnly(session.createConsumer(queue, "JMSMessageID = '" + id + "'"), "wanted");
    }

    @Test
    void leavesTheRestInOrder() throws Exception {
        sendSamples(queue);
        expectOnly(session.createConsumer(queue, "colour = 'green'"), "b");
        expectOnly(queue, "a", "c", "d");
    }

    @Test
    void reachesPastADeepBacklog() throws Exception {
        Session work = transacted();
        send(work, queue, numbers(5000));
        send(work, queue, "needle", Map.of("needle", true));
        work.commit();
        MessageConsumer consumer = session.createConsumer(queue, "needle");
        send(queue, "another", Map.of("needle", true));
        expectOnly(consumer, "needle", "another");
    }

    @ParameterizedTest
    @ValueSource(strings = {"size >", "colour = 'red", "size = 1 size", "(size = 1"})
    void aBadOneRefusesOnlyItsLink(String selector) throws Exception {
        Session unchecked = connect("jms.validateSelector=false").createSession();
        assertThrows(JMSException.class, () -> unchecked.createConsumer(queue, selector));
        assertThrows(JMSException.class, () -> unchecked.createConsumer(topic, selector));
        send(unchecked, queue, "still connected");
        expectOnly(queue, "still connected");
    }
}
