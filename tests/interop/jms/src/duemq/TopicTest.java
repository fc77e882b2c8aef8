package duemq;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import jakarta.jms.*;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import org.apache.qpid.jms.JmsQueue;
import org.apache.qpid.jms.JmsTopic;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class TopicTest extends JmsTest {
    @Test
    void everySubscriberGetsWhatIsSentAfterItJoins() throws Exception {
        send(topic, "unheard");
        MessageConsumer first = connect().createSession().createConsumer(topic);
        send(topic, "a");
        MessageConsumer second = connect().createSession().createConsumer(topic);
        send(topic, "b");
        expectOnly(first, "a", "b");
        expectOnly(second, "b");
    }

    @Test
    @DiffersFromArtemis
    void aQueueAndATopicMayShareAName() throws Exception {
        Queue namesake = new JmsQueue(topic.getTopicName());
        MessageConsumer subscriber = session.createConsumer(topic);
        send(namesake, "for the queue");
        send(topic, "for the topic");
        expectOnly(subscriber, "for the topic");
        expectOnly(namesake, "for the queue");
    }

    @Test
    void noLocalSkipsTheConnectionsOwnMessages() throws Exception {
        MessageConsumer subscriber = session.createConsumer(topic, null, true);
        send(topic, "mine");
        send(connect().createSession(), topic, "theirs");
        expectOnly(subscriber, "theirs");
    }

    @Test
    void aWildcardMatchesWords() throws Exception {
        MessageConsumer oneWord = session.createConsumer(new JmsTopic(unique + ".*"));
        MessageConsumer anyWords = session.createConsumer(new JmsTopic(unique + ".#"));
        send(new JmsTopic(unique + ".eu"), "eu");
        send(new JmsTopic(unique + ".eu.fr"), "fr");
        assertEquals(new JmsTopic(unique + ".eu"), expect(oneWord, "eu").getJMSDestination());
        expectOnly(oneWord);
        assertEquals(Set.of("eu", "fr"), Set.of(text(receive(anyWords)), text(receive(anyWords))));
    }

    @Test
    void aClientIdHasOneConnection() throws Exception {
        Connection first = connect(clientId());
        assertThrows(InvalidClientIDException.class, () -> connect(clientId()));
        send(first.createSession(), queue, "the first is unharmed");
        first.close();
        expectOnly(connect(clientId()).createSession().createConsumer(queue), "the first is unharmed");
    }

    @Test
    void aLostConnectionFreesItsClientId() throws Exception {
        try (Cable cable = new Cable()) {
            connectTo(cable.url() + "?" + clientId());
        }
        eventually(unique, () -> {
            try {
                return connect(clientId()).getClientID();
            } catch (InvalidClientIDException stillHeld) {
                return stillHeld.getMessage();
            }
        });
    }

    @Test
    void aDurableSubscriptionCollectsWhileAway() throws Exception {
        try (Connection connection = connect(clientId())) {
            MessageConsumer subscriber = connection.createSession().createDurableConsumer(topic, "name");
            send(topic, "seen", "prefetched");
            expect(subscriber, "seen");
        }
        send(topic, "missed");
        expectOnly(connect(clientId()).createSession().createDurableConsumer(topic, "name"), "prefetched", "missed");
    }

    @Test
    void aSubscriptionNameBelongsToItsClientId() throws Exception {
        MessageConsumer first = connect(clientId()).createSession().createDurableConsumer(topic, "name");
        MessageConsumer second = connect(clientId() + "2").createSession().createDurableConsumer(topic, "name");
        send(topic, "a");
        expectOnly(first, "a");
        expectOnly(second, "a");
    }

    @Test
    void unsubscribeDropsTheBacklog() throws Exception {
        Session owner = connect(clientId()).createSession();
        owner.createDurableConsumer(topic, "name").close();
        send(topic, "dropped");
        owner.unsubscribe("name");
        assertThrows(InvalidDestinationException.class, () -> owner.unsubscribe("name"));
        expectOnly(owner.createDurableConsumer(topic, "name"));
    }

    @Test
    void anotherSelectorStartsTheSubscriptionAfresh() throws Exception {
        Session owner = connect(clientId()).createSession();
        owner.createDurableConsumer(topic, "name", "n > 0", false).close();
        send(topic, "old", Map.of("n", 5));
        MessageConsumer subscriber = owner.createDurableConsumer(topic, "name", "n > 1", false);
        send(topic, "too small", Map.of("n", 1));
        send(topic, "new", Map.of("n", 5));
        expectOnly(subscriber, "new");
    }

    @Test
    void anotherTopicStartsTheSubscriptionAfresh() throws Exception {
        Session owner = connect(clientId()).createSession();
        owner.createDurableConsumer(topic, "name").close();
        send(topic, "old");
        MessageConsumer subscriber = owner.createDurableConsumer(topic("other"), "name");
        send(topic, "old topic");
        send(topic("other"), "new");
        expectOnly(subscriber, "new");
    }

    @Test
    void aDurableNoLocalSubscriptionKnowsItsClientIdWhileAway() throws Exception {
        try (Connection connection = connect(clientId())) {
            connection.createSession().createDurableConsumer(topic, "name", null, true);
        }
        Session owner = connect(clientId()).createSession();
        send(owner, topic, "mine");
        send(topic, "theirs");
        expectOnly(owner.createDurableConsumer(topic, "name", null, true), "theirs");
    }

    @Test
    void aSharedSubscriptionSplitsTheWorkAndEndsWithItsLastConsumer() throws Exception {
        MessageConsumer first = connect(NO_PREFETCH).createSession().createSharedConsumer(topic, unique);
        MessageConsumer second = connect(NO_PREFETCH).createSession().createSharedConsumer(topic, unique);
        send(topic, "a", "b", "c", "dropped");
        expect(first, "a");
        expect(second, "b");
        first.close();
        expect(second, "c");
        second.close();
        expectOnly(session.createSharedConsumer(topic, unique));
    }

    @Test
    void aSharedSubscriptionWorksWithinAClientId() throws Exception {
        Connection connection = connect(clientId(), NO_PREFETCH);
        MessageConsumer first = connection.createSession().createSharedConsumer(topic, unique);
        MessageConsumer second = connection.createSession().createSharedConsumer(topic, unique);
        MessageConsumer global = session.createSharedConsumer(topic, unique);
        send(topic, "a", "b");
        expect(first, "a");
        expectOnly(second, "b");
        expectOnly(global, "a", "b");
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void aSharedDurableSubscriptionLastsUntilUnsubscribed(boolean withClientId) throws Exception {
        Session owner = (withClientId ? connect(NO_PREFETCH, clientId()) : connect(NO_PREFETCH)).createSession();
        owner.createSharedDurableConsumer(topic, unique).close();
        send(topic, "a", "b", "dropped");
        try (MessageConsumer first = owner.createSharedDurableConsumer(topic, unique);
                MessageConsumer second = owner.createSharedDurableConsumer(topic, unique)) {
            expect(first, "a");
            expect(second, "b");
        }
        owner.unsubscribe(unique);
        expectOnly(owner.createSharedDurableConsumer(topic, unique));
    }

    @Test
    void aSubscriptionInUseKeepsItsSelector() throws Exception {
        MessageConsumer subscriber = session.createSharedDurableConsumer(topic, unique, "n = 1");
        Session rival = connect().createSession();
        assertThrows(JMSException.class, () -> rival.createSharedDurableConsumer(topic, unique, "n = 2"));
        send(topic, "a", Map.of("n", 1));
        expectOnly(subscriber, "a");
    }

    @Test
    @DiffersFromArtemis
    void aSubscriptionInUseCannotBeUnsubscribed() throws Exception {
        MessageConsumer subscriber = session.createSharedDurableConsumer(topic, unique);
        Session rival = connect().createSession();
        assertThrows(JMSException.class, () -> rival.unsubscribe(unique));
        send(topic, "a");
        expectOnly(subscriber, "a");
    }

    @Test
    @DiffersFromArtemis(sometimes = true)
    void subscribersSeeOneOrderAndWholeBatches() throws Exception {
        MessageConsumer first = connect().createSession().createConsumer(topic);
        MessageConsumer second = connect().createSession().createConsumer(topic);
        List<Callable<Void>> publishers = new ArrayList<>();
        for (String publisher : numbers(4)) {
            Session work = transacted();
            publishers.add(() -> {
                for (String batch : numbers(10)) {
                    send(work, topic, Collections.nCopies(5, publisher + "/" + batch).toArray(String[]::new));
                    work.commit();
                }
                return null;
            });
        }
        ExecutorService threads = Executors.newCachedThreadPool();
        for (Future<Void> publisher : threads.invokeAll(publishers)) {
            publisher.get();
        }
        threads.shutdown();
        for (int batch = 0; batch < 40; batch++) {
            String body = text(receive(first));
            expect(first, body, body, body, body);
            expect(second, body, body, body, body, body);
        }
    }
}
