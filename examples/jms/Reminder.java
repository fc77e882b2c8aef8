import jakarta.jms.JMSContext;
import jakarta.jms.Queue;
import org.apache.qpid.jms.JmsConnectionFactory;

/**
 * Schedules two reminders, moves one, cancels the other, and waits.
 *
 * <p>With org.apache.qpid:qpid-jms-client 2.x on the class path: java Reminder.java [URL [QUEUE]]
 */
public class Reminder {
    public static void main(String[] args) {
        String url = args.length > 0 ? args[0] : "amqp://127.0.0.1:5672";
        try (JMSContext context = new JmsConnectionFactory(url).createContext()) {
            Queue queue = context.createQueue(args.length > 1 ? args[1] : "reminders");

            schedule(context, queue, "dentist", "Dentist", 3_600_000);
            schedule(context, queue, "lunch", "Lunch", 60_000);

            // The same id replaces the message that is still pending.
            schedule(context, queue, "dentist", "Dentist, moved up", 2_000);

            // Throws InvalidDestinationRuntimeException if it is too late to cancel.
            context.createProducer().setProperty("x_opt_schedule_cancel", "lunch").send(queue, "");

            System.out.println(context.createConsumer(queue).receiveBody(String.class));
        }
    }

    static void schedule(JMSContext context, Queue queue, String id, String text, long delayMillis) {
        context.createProducer()
                .setProperty("x_opt_schedule_id", id)
                .setProperty("_AMQ_SCHED_DELIVERY", System.currentTimeMillis() + delayMillis)
                .send(queue, text);
    }
}
