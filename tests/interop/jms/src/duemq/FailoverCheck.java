package duemq;

import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import jakarta.jms.*;
import java.util.Set;
import java.util.TreeSet;
import java.util.concurrent.FutureTask;
import org.apache.qpid.jms.JmsConnection;
import org.apache.qpid.jms.JmsConnectionFactory;
import org.junit.jupiter.api.Test;

/** Needs the three nodes that tests/cluster starts, so its name keeps it out of the `jms` suite. */
class FailoverCheck {
    private static final int MESSAGES = 300;
    private static final long DELAY = 2000;
    private static final long PATIENCE = 60_000;

    @Test
    void aClientFollowsTheActiveNode() throws Exception {
        // BROKER_URL is a standby, so only its redirect can lead anywhere.
        try (Connection redirected = connect(Broker.URL.toString(), "redirected")) {
            assertTrue(((JmsConnection) redirected).getConnectedURI().getPort() != Broker.URL.getPort());
        }
        try (Connection connection = connect(System.getenv("BROKER_NODES"), "shop")) {
            Session session = connection.createSession();
            Topic topic = session.createTopic("events");
            MessageConsumer subscriber = session.createDurableSubscriber(topic, "audit");
            MessageProducer producer = session.createProducer(topic);
            producer.setDeliveryDelay(DELAY);
            for (int number = 0; number < MESSAGES; number++) {
                if (number == MESSAGES / 3 || number == 2 * MESSAGES / 3) {
                    // The kill comes during a send.
                    FutureTask<Void> kill = new FutureTask<>(() -> {
                        Broker.crash();
                        return null;
                    });
                    new Thread(kill).start();
                    while (!kill.isDone()) {
                        producer.send(session.createObjectMessage(number));
                    }
                    kill.get();
                }
                producer.send(session.createObjectMessage(number));
            }
            Set<Integer> received = new TreeSet<>();
            while (received.size() < MESSAGES) {
                Message message = subscriber.receive(PATIENCE);
                assertNotNull(message, "only these came: " + received);
                assertTrue(System.currentTimeMillis() >= message.getJMSTimestamp() + DELAY);
                received.add(message.getBody(Integer.class));
            }
        }
    }

    private static Connection connect(String nodes, String clientId) throws JMSException {
        String options = "?failover.maxReconnectDelay=500&failover.maxReconnectAttempts=120&jms.clientID=";
        Connection connection = new JmsConnectionFactory("failover:(" + nodes + ")" + options + clientId).createConnection();
        connection.start();
        return connection;
    }
}
