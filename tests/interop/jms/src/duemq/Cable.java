package duemq;

import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.concurrent.CompletableFuture;

/** Carries one connection to the broker, and can delay what the broker says or lose it without an AMQP close. */
final class Cable implements AutoCloseable {
    private final ServerSocket listener = new ServerSocket(0, 1, InetAddress.getByName("127.0.0.1"));
    private final Socket broker = new Socket(Broker.URL.getHost(), Broker.URL.getPort());
    private volatile CompletableFuture<Void> flowing = CompletableFuture.completedFuture(null);

    Cable() throws IOException {
        CompletableFuture<Socket> client = new CompletableFuture<>();
        inBackground(() -> {
            try (Socket socket = listener.accept()) {
                client.complete(socket);
                byte[] buffer = new byte[8192];
                for (int length; (length = broker.getInputStream().read(buffer)) >= 0; ) {
                    flowing.join();
                    socket.getOutputStream().write(buffer, 0, length);
                }
            }
        });
        inBackground(() -> client.join().getInputStream().transferTo(broker.getOutputStream()));
    }

    String url() {
        return "amqp://127.0.0.1:" + listener.getLocalPort();
    }

    /** The client hears nothing more until the result is completed. */
    CompletableFuture<Void> holdReplies() {
        flowing = new CompletableFuture<>();
        return flowing;
    }

    @Override
    public void close() throws IOException {
        flowing.complete(null);
        listener.close();
        broker.close();
    }

    private interface Copy {
        void run() throws IOException;
    }

    private static void inBackground(Copy copy) {
        Thread thread = new Thread(() -> {
            try {
                copy.run();
            } catch (IOException cut) {
                // Closing the cable is how copying ends.
            }
        });
        thread.setDaemon(true);
        thread.start();
    }
}
