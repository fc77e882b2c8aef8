package duemq;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Objects;

/** The broker under test, as the environment describes it. */
final class Broker {
    static final URI URL = URI.create(variable("BROKER_URL"));
    static final boolean IS_ARTEMIS = "artemis".equals(System.getenv("BROKER_KIND"));

    private Broker() {}

    /** Has with_broker.py send SIGKILL, and waits until a new broker is listening. */
    static void crash() throws Exception {
        Path request = Files.createFile(Path.of(variable("BROKER_CRASH_FILE")));
        while (Files.exists(request)) {
            Thread.sleep(20);
        }
    }

    /** What the stock sqlite3 shell prints for a query of the running broker's journal. */
    static String query(String sql) throws Exception {
        Process shell =
                new ProcessBuilder("sqlite3", "-readonly", "-cmd", ".timeout 10000", variable("BROKER_JOURNAL"), sql)
                        .redirectErrorStream(true)
                        .start();
        String output = new String(shell.getInputStream().readAllBytes(), UTF_8).strip();
        assertEquals(0, shell.waitFor(), output);
        return output;
    }

    /** What the duemq command prints, on either stream. */
    static String command(String... arguments) throws Exception {
        ProcessBuilder builder = new ProcessBuilder(variable("BROKER_BINARY")).redirectErrorStream(true);
        builder.command().addAll(List.of(arguments));
        Process process = builder.start();
        String output = new String(process.getInputStream().readAllBytes(), UTF_8);
        assertEquals(output.startsWith("error:"), process.waitFor() != 0, output);
        return output;
    }

    private static String variable(String name) {
        return Objects.requireNonNull(System.getenv(name), name + " is not set; tests/interop/run sets it");
    }
}
