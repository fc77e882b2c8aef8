package duemq;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import jakarta.jms.*;
import java.util.HashSet;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.qpid.jms.JmsConnectionFactory;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.messaginghub.pooled.jms.JmsPoolConnectionFactory;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.core.env.MapPropertySource;
import org.springframework.jms.annotation.EnableJms;
import org.springframework.jms.annotation.JmsListener;
import org.springframework.jms.config.DefaultJmsListenerContainerFactory;
import org.springframework.jms.core.JmsTemplate;

/** A Spring application as it is usually written: a pool, a template and annotated listeners. */
class SpringTest extends JmsTest {
    private AnnotationConfigApplicationContext application;
    private JmsTemplate template;

    @EnableJms
    @Configuration(proxyBeanMethods = false)
    static class Shop {
        final AtomicBoolean hasFailed = new AtomicBoolean();

        @Bean(destroyMethod = "stop")
        JmsPoolConnectionFactory pool(JmsConnectionFactory qpid) {
            JmsPoolConnectionFactory pool = new JmsPoolConnectionFactory();
            pool.setConnectionFactory(qpid);
            pool.setMaxConnections(2);
            return pool;
        }

        @Bean
        DefaultJmsListenerContainerFactory jmsListenerContainerFactory(JmsPoolConnectionFactory pool) {
            DefaultJmsListenerContainerFactory containers = new DefaultJmsListenerContainerFactory();
            containers.setConnectionFactory(pool);
            containers.setSessionTransacted(true);
            containers.setConcurrency("3");
            containers.setErrorHandler(expected -> {});
            return containers;
        }

        @JmsListener(destination = "${orders}")
        String confirm(String order) {
            if (order.equals("flaky") && !hasFailed.getAndSet(true)) {
                throw new RuntimeException("the first attempt fails");
            }
            return "confirmed " + order;
        }
    }

    @BeforeEach
    void startApplication() throws JMSException {
        application = new AnnotationConfigApplicationContext();
        application.getEnvironment().getPropertySources()
                .addFirst(new MapPropertySource("test", Map.of("orders", queue.getQueueName())));
        application.getBeanFactory().registerSingleton("qpid", new JmsConnectionFactory(url()));
        application.register(Shop.class);
        application.refresh();
        template = new JmsTemplate(application.getBean(JmsPoolConnectionFactory.class));
        template.setReceiveTimeout(patience);
    }

    @AfterEach
    void stopApplication() {
        application.close();
    }

    private void order(String item) {
        template.convertAndSend(queue, item, message -> {
            message.setJMSReplyTo(queue("confirmations"));
            return message;
        });
    }

    @Test
    void listenersConfirmEveryOrderOnce() throws Exception {
        Set<Object> expected = new HashSet<>();
        for (String item : numbers(20)) {
            order(item);
            expected.add("confirmed " + item);
        }
        while (!expected.isEmpty()) {
            Object confirmation = template.receiveAndConvert(queue("confirmations"));
            assertTrue(expected.remove(confirmation), "unexpected: " + confirmation);
        }
        expectOnly(queue("confirmations"));
    }

    @Test
    void aListenerThatThrowsRollsBackAndTriesAgain() throws Exception {
        order("flaky");
        expectOnly(queue("confirmations"), "confirmed flaky");
        assertTrue(application.getBean(Shop.class).hasFailed.get());
    }

    @Test
    void sendAndReceiveWaitsForADelayedRequest() throws Exception {
        template.setDeliveryDelay(700);
        long due = now() + 700;
        Message reply = template.sendAndReceive(queue, pooled -> pooled.createTextMessage("tea"));
        assertEquals("confirmed tea", text(reply));
        assertTrue(now() >= due);
    }
}
