package duemq;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import jakarta.jms.*;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;
import javax.net.ssl.SSLContext;
import javax.net.ssl.TrustManagerFactory;
import org.apache.qpid.jms.JmsConnectionFactory;
import org.junit.jupiter.api.Test;

/** Needs the broker of secure.toml, so its name keeps it out of the `jms` suite. */
class SecureCheck {
    @Test
    void aPasswordWorksOverTls() throws Exception {
        useTheRightsOfShop(System.getenv("BROKER_TLS_URL"));
    }

    @Test
    void aPasswordWorksOverWebSocket() throws Exception {
        useTheRightsOfShop(System.getenv("BROKER_WEBSOCKET_URL").replace("wss:", "amqpwss:"));
    }

    @Test
    void aWrongOrMissingPasswordIsASecurityException() throws Exception {
        JmsConnectionFactory factory = factory(System.getenv("BROKER_TLS_URL"));
        assertThrows(JMSSecurityException.class, () -> factory.createConnection("shop", "wrong").start());
        assertThrows(JMSSecurityException.class, () -> factory.createConnection().start());
    }

    private static void useTheRightsOfShop(String url) throws Exception {
        try (Connection connection = factory(url).createConnection("shop", "change-me")) {
            connection.start();
            Session session = connection.createSession();
            Queue queue = session.createQueue("orders.jms");
            String text = "x".repeat(3_000_000);
            session.createProducer(queue).send(session.createTextMessage(text));
            Message received = session.createConsumer(queue).receive(30_000);
            assertEquals(text, received.getBody(String.class));
            assertEquals("shop", received.getStringProperty("JMSXUserID"));

            Queue other = session.createQueue("payments");
            assertThrows(JMSSecurityException.class, () -> session.createConsumer(other));
            assertThrows(JMSSecurityException.class, () -> session.createProducer(null).send(other, received));
        }
    }

    private static JmsConnectionFactory factory(String url) throws Exception {
        KeyStore trusted = KeyStore.getInstance(KeyStore.getDefaultType());
        trusted.load(null, null);
        try (InputStream pem = Files.newInputStream(Path.of(System.getenv("BROKER_CERTIFICATE")))) {
            trusted.setCertificateEntry("broker", CertificateFactory.getInstance("X.509").generateCertificate(pem));
        }
        TrustManagerFactory trust = TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
        trust.init(trusted);
        SSLContext context = SSLContext.getInstance("TLS");
        context.init(null, trust.getTrustManagers(), null);

        JmsConnectionFactory factory = new JmsConnectionFactory(url + "?jms.populateJMSXUserID=true");
        factory.setSslContext(context);
        return factory;
    }
}
