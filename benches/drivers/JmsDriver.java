import jakarta.jms.BytesMessage;
import jakarta.jms.CompletionListener;
import jakarta.jms.Connection;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageProducer;
import jakarta.jms.Session;
import java.util.Random;
import java.util.concurrent.Semaphore;
import org.apache.qpid.jms.JmsConnectionFactory;

/** The load that ./run describes, through Qpid JMS. */
public final class JmsDriver implements CompletionListener {
    private static final int IN_FLIGHT = 1000;

    private final Semaphore window = new Semaphore(IN_FLIGHT);
    private final Semaphore accepted = new Semaphore(0);
    private int received;

    public static void main(String[] arguments) throws JMSException, InterruptedException {
        var factory = new JmsConnectionFactory(arguments[0]);
        long nanos = (long) (Double.parseDouble(arguments[2]) * 1e9);
        try (Connection sending = factory.createConnection();
                Connection receiving = factory.createConnection()) {
            var driver = new JmsDriver();
            Session session = receiving.createSession(Session.AUTO_ACKNOWLEDGE);
            session.createConsumer(session.createQueue(arguments[1])).setMessageListener(driver::receive);
            receiving.start();
            System.out.println(driver.send(sending.createSession(), arguments[1], nanos));
        }
    }

    private int send(Session session, String queue, long nanos) throws JMSException, InterruptedException {
        MessageProducer producer = session.createProducer(session.createQueue(queue));
        var random = new Random();
        var body = new byte[256];
        int sent = 0;
        for (long start = System.nanoTime(); System.nanoTime() - start < nanos; sent++) {
            window.acquire();
            random.nextBytes(body);
            BytesMessage message = session.createBytesMessage();
            message.writeBytes(body);
            message.setStringProperty("type", "order.created");
            message.setStringProperty("region", "eu-west");
            message.setIntProperty("number", sent);
            producer.send(message, this);
        }
        accepted.acquire(sent);
        window.acquire(IN_FLIGHT);
        return sent;
    }

    private void receive(Message message) {
        try {
            if (message.getIntProperty("number") != received++) {
                fail("a message came out of order");
            }
        } catch (JMSException error) {
            fail(error.toString());
        }
        window.release();
    }

    @Override
    public void onCompletion(Message message) {
        accepted.release();
    }

    @Override
    public void onException(Message message, Exception error) {
        fail(error.toString());
    }

    private static void fail(String reason) {
        System.err.println(reason);
        System.exit(1);
    }
}
