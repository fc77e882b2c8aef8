package duemq;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import jakarta.jms.JMSException;
import java.text.ParseException;
import java.time.DateTimeException;
import java.time.Duration;
import java.time.Instant;
import java.time.LocalDateTime;
import java.time.ZoneId;
import java.time.ZoneOffset;
import java.time.ZonedDateTime;
import java.util.ArrayList;
import java.util.Date;
import java.util.EnumMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Random;
import java.util.TimeZone;
import java.util.concurrent.TimeUnit;
import java.util.function.UnaryOperator;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.springframework.scheduling.support.CronExpression;

/** Compares DueMQ's cron patterns and zones with Quartz, Spring and ZoneId themselves. */
@DiffersFromArtemis
class CronTest extends JmsTest {
    private static final int RUNS = 20;
    private static final Instant START = Instant.parse("2030-01-01T00:00:00Z");
    /** Their clocks do not change, since docs/cron.md has one rule for that whatever the dialect. */
    private static final List<ZoneId> ZONES = Stream.of("UTC", "Asia/Tokyo", "-03:30").map(ZoneId::of).toList();

    private static final Pattern INSTANT = Pattern.compile("\\d{4}-[\\d-]+T[\\d:.]+Z");
    private static final Pattern REWRITES = Pattern.compile("write \"(.*)\" for Quartz's.* or \"(.*)\" for Spring's");
    /** Refusals of what a tool takes, and then does something else with. */
    private static final Pattern MISREAD =
            Pattern.compile("cannot mean every|the step in|Quartz ignores a step|Quartz reads .* alone");

    private enum Outcome { BOTH, QUARTZ, SPRING, DISAGREEMENT, MISREAD, NEVER, NEITHER }

    /** The instants at which a tool fires a pattern. */
    private record Trigger(UnaryOperator<Instant> next) {
        /** Null if Quartz refuses the pattern. */
        static Trigger quartz(String pattern, ZoneId zone) {
            try {
                var expression = new org.quartz.CronExpression(pattern);
                expression.setTimeZone(TimeZone.getTimeZone(zone));
                return new Trigger(after -> {
                    Date next = expression.getNextValidTimeAfter(Date.from(after));
                    return next == null ? null : next.toInstant();
                });
            } catch (ParseException _) {
                return null;
            }
        }

        /** Null if Spring refuses the pattern. */
        static Trigger spring(String pattern, ZoneId zone) {
            if (!CronExpression.isValidExpression(pattern)) {
                return null;
            }
            CronExpression expression = CronExpression.parse(pattern);
            return new Trigger(after -> {
                ZonedDateTime next = expression.next(after.atZone(zone));
                return next == null ? null : next.toInstant();
            });
        }

        List<Instant> runs(Instant after, int count) {
            return withinLifetime(Stream.iterate(next.apply(after), Objects::nonNull, next).limit(count));
        }
    }

    /** Quartz looks no further than a century ahead. */
    private static List<Instant> withinLifetime(Stream<Instant> runs) {
        return runs.takeWhile(run -> run.isBefore(START.plus(Duration.ofDays(80 * 365)))).toList();
    }

    /** What `duemq cron` says. */
    private record Answer(List<Instant> runs, String refusal) {
        static Answer to(String pattern, String zone, Instant after) throws Exception {
            String output = Broker.command("cron", "--json", "--count=" + RUNS, "--time-zone=" + zone,
                    "--from=" + after.plusMillis(1), "--", pattern);
            if (output.startsWith("error:")) {
                return new Answer(null, output);
            }
            var runs = INSTANT.matcher(output).results().map(run -> Instant.parse(run.group()));
            return new Answer(withinLifetime(runs), null);
        }
    }

    private static Outcome compare(String pattern, ZoneId zone, Instant after) throws Exception {
        Trigger quartz = Trigger.quartz(pattern, zone);
        Trigger spring = Trigger.spring(pattern, zone);
        List<Trigger> tools = Stream.of(quartz, spring).filter(Objects::nonNull).toList();
        Answer answer = Answer.to(pattern, zone.getId(), after);
        if (answer.refusal() == null) {
            assertNotEquals(List.of(), tools, "no tool accepts it");
            for (Trigger tool : tools) {
                assertEquals(tool.runs(after, RUNS), answer.runs(), tool == quartz ? "Quartz" : "Spring");
            }
            return tools.size() == 2 ? Outcome.BOTH : quartz == null ? Outcome.SPRING : Outcome.QUARTZ;
        }
        Matcher rewrites = REWRITES.matcher(answer.refusal());
        if (rewrites.find()) {
            assertEquals(2, tools.size(), answer.refusal());
            for (int tool = 0; tool < 2; tool++) {
                String rewrite = rewrites.group(tool + 1);
                List<Instant> runs = Objects.requireNonNullElse(Answer.to(rewrite, zone.getId(), after).runs(), List.of());
                assertEquals(tools.get(tool).runs(after, RUNS), runs, rewrite);
            }
            // At one run a day, this many reach every kind of month.
            String daily = "0 0 12 " + pattern.split(" ", 4)[3];
            assertNotEquals(Trigger.quartz(daily, zone).runs(START, 5_000), Trigger.spring(daily, zone).runs(START, 5_000));
            return Outcome.DISAGREEMENT;
        }
        if (tools.isEmpty()) {
            return Outcome.NEITHER;
        }
        if (MISREAD.matcher(answer.refusal()).find()) {
            return Outcome.MISREAD;
        }
        for (Trigger tool : tools) {
            assertEquals(List.of(), tool.runs(after, 1), answer.refusal());
        }
        return Outcome.NEVER;
    }

    /** It starts a process for each pattern, which takes minutes on a busy machine. */
    @Test
    @Timeout(value = 15, unit = TimeUnit.MINUTES)
    void aPatternFiresAsInItsToolOrIsRefused() throws Exception {
        Random random = new Random(Long.getLong("cron.seed", 1));
        CronCorpus corpus = new CronCorpus(random);
        Map<Outcome, Integer> counts = new EnumMap<>(Outcome.class);
        List<String> failures = new ArrayList<>();
        for (String pattern : corpus.patterns(Integer.getInteger("cron.patterns", 1_000))) {
            ZoneId zone = ZONES.get(random.nextInt(ZONES.size()));
            Instant after = START.plusSeconds(random.nextInt(4 * 365 * 86_400));
            try {
                counts.merge(compare(pattern, zone, after), 1, Integer::sum);
            } catch (AssertionError error) {
                failures.add("%s in %s after %s: %s".formatted(pattern, zone, after, error.getMessage()));
            }
        }
        System.out.println("Cron patterns: " + counts);
        assertEquals("", String.join("\n", failures));
        assertEquals(Outcome.values().length, counts.size(), "the corpus lacks a kind: " + counts);
    }

    private void schedule(String pattern, String zone) throws JMSException {
        send(queue, "job", Map.of("AMQ_SCHEDULED_CRON", pattern, "x_opt_delivery_timezone", zone,
                "x_opt_schedule_id", "job", DELIVER_AT, START.plus(Duration.ofDays(20 * 365)).toEpochMilli()));
    }

    @Test
    void theBrokerSchedulesWhatTheToolWould() throws Exception {
        ZoneId zone = ZoneId.of("GMT+2");
        Instant after = START.plus(Duration.ofDays(20 * 365)).minusSeconds(1);
        for (String pattern : List.of("0 0/5 * * * ?", "0 0 12 1/1 * ?", "0 0 8 1-7 * SAT", "0 0 9 ? * 6#3 *")) {
            schedule(pattern, zone.getId());
            Trigger tool = Objects.requireNonNullElse(Trigger.quartz(pattern, zone), Trigger.spring(pattern, zone));
            String sql = "SELECT unixepoch(next_due_at) FROM addresses WHERE name = '%s'".formatted(queue.getQueueName());
            eventually(Long.toString(tool.runs(after, 1).getFirst().getEpochSecond()), () -> Broker.query(sql));
            send(queue, "", Map.of("x_opt_schedule_cancel", "job"));
        }
        String refusal = assertThrows(JMSException.class, () -> schedule("0 0 9 ? * 2-6", "UTC")).getMessage();
        assertTrue(refusal.contains("? * MON-FRI") && refusal.contains("? * TUE-SAT"), refusal);
    }

    @Test
    void everyZoneOfJavasIsTaken() throws Exception {
        for (String zone : ZoneId.getAvailableZoneIds()) {
            // The time zone database dropped these in 2020.
            if (!zone.startsWith("SystemV/")) {
                schedule("0 9 * * *", zone);
            }
        }
        assertThrows(JMSException.class, () -> schedule("0 9 * * *", "Mars/Olympus"));
    }

    @Test
    void anOffsetOrAbbreviationIsReadAsZoneIdReadsIt() throws Exception {
        List<String> names = new ArrayList<>(ZoneId.SHORT_IDS.keySet());
        for (String prefix : List.of("", "UTC", "GMT", "UT", "Etc/GMT")) {
            for (String offset : "Z +0 -3 +02 +0530 -09:30 +2:00 +530 +010203 -01:02:03 +18 +18:01 +19 +01:60 2 +".split(" ")) {
                names.add(prefix + offset);
            }
        }
        Instant after = LocalDateTime.of(2020, 7, 1, 0, 0).toInstant(ZoneOffset.UTC);
        for (String name : names) {
            List<Instant> expected;
            try {
                expected = Trigger.spring("0 0 9 * * *", ZoneId.of(name)).runs(after, RUNS);
            } catch (DateTimeException _) {
                expected = null;
            }
            assertEquals(expected, Answer.to("0 0 9 * * *", name, after).runs(), name);
        }
    }

    @Test
    void aZonedDateTimeIsADeliveryTime() throws Exception {
        ZonedDateTime due = ZonedDateTime.now(ZoneId.of("Asia/Kathmandu")).plusSeconds(1);
        send(queue, "zoned", Map.of("x_opt_delivery_time", due.toString()));
        send(queue, "local", Map.of("x_opt_delivery_time", due.toLocalDateTime().toString(),
                "x_opt_delivery_timezone", due.getZone().getId()));
        var consumer = session.createConsumer(queue);
        expectNotBefore(due.toInstant().toEpochMilli(), consumer, "zoned");
        expect(consumer, "local");
    }
}
