package duemq;

import java.util.List;
import java.util.Random;
import java.util.function.Supplier;
import java.util.stream.Stream;

/** Patterns of six and seven fields: those that people write, and random ones of every form. */
record CronCorpus(Random random) {
    private static final List<String> COMMON = List.of(
            "0 0/5 * * * ?", "0 0 12 1/1 * ?", "0 0 12 1/1 * ? *", "0 0 9 ? * 2-6", "0 0 8 1-7 * SAT",
            "0 0 9-17 * * MON-FRI", "0 15 10 ? * 6L", "0 15 10 ? * 6#3", "0 15 10 L-2 * ?", "0 0 0 LW * *",
            "0 0 12 ? * L", "0 0 22-2 * * ?", "0 0 0 ? * SAT-SUN", "0 0 0 ? * SUN-SAT", "0 0 0 ? * MONDAY",
            "0 0 0 30 2 ?", "0 0 0 30W * ?", "0 */90 * * * *", "0 */60 * * * *", "0 0 0 ? * ?", "@weekly");
    private static final List<String> MONTHS =
            List.of("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC");
    private static final List<String> WEEKDAYS = List.of("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT");

    List<String> patterns(int count) {
        return Stream.concat(COMMON.stream(), Stream.generate(this::pattern)).limit(count).toList();
    }

    private String pattern() {
        String day = day();
        String weekday = weekday();
        switch (random.nextInt(8)) {
            case 0, 1, 2 -> day = "?";
            case 3, 4, 5 -> weekday = "?";
            default -> {}
        }
        Supplier<String> month = chance(50) ? number(1, 12) : () -> any(MONTHS);
        // On a day that W picks, Quartz skips some of the times that the pattern names.
        String time = day.contains("W")
                ? String.join(" ", time(60, 100), time(60, 100), time(24, 100))
                : String.join(" ", time(60, 80), time(60, 60), time(24, 50));
        String named = (chance(65) ? "*" : list(month, 12)) + " " + weekday;
        String pattern = String.join(" ", time, day, chance(10) ? named.toLowerCase() : named);
        if (chance(20)) {
            pattern += " " + (chance(50) ? "*" : list(() -> "" + random.nextInt(2029, 2040), 5));
        }
        return pattern;
    }

    private String time(int cycle, int percentPlain) {
        return chance(percentPlain) ? number(0, cycle - 1).get() : list(number(0, cycle - 1), cycle);
    }

    private String day() {
        return switch (random.nextInt(14)) {
            case 0 -> "L";
            case 1 -> "LW";
            case 2 -> "L-" + random.nextInt(28) + (chance(25) ? "W" : "");
            case 3 -> random.nextInt(1, 32) + "W";
            case 4 -> random.nextInt(1, 29) + ",L";
            default -> list(number(1, 31), 31);
        };
    }

    private String weekday() {
        Supplier<String> value = chance(40) ? () -> "" + random.nextInt(8) : () -> any(WEEKDAYS);
        return switch (random.nextInt(12)) {
            case 0 -> value.get() + "L";
            case 1 -> value.get() + "#" + random.nextInt(1, 6);
            case 2 -> value.get() + "#" + random.nextInt(1, 5) + "," + value.get() + any(List.of("", "L", "#2"));
            default -> list(value, 7);
        };
    }

    private String list(Supplier<String> value, int cycle) {
        return item(value, cycle) + (chance(25) ? "," + item(value, cycle) : "");
    }

    private String item(Supplier<String> value, int cycle) {
        String step = "/" + (chance(90) ? random.nextInt(1, cycle / 2 + 2) : random.nextInt(cycle - 1, cycle + 3));
        return switch (random.nextInt(16)) {
            case 0, 1 -> "*";
            case 2, 3 -> "*" + step;
            case 4, 5 -> value.get() + step;
            case 6, 7, 8 -> value.get() + "-" + value.get();
            case 9, 10 -> value.get() + "-" + value.get() + step;
            case 11 -> chance(30) ? step : value.get();
            default -> value.get();
        };
    }

    /** Now and then it is one too large. */
    private Supplier<String> number(int least, int most) {
        return () -> Integer.toString(chance(1) ? most + 1 : random.nextInt(least, most + 1));
    }

    private String any(List<String> choices) {
        return choices.get(random.nextInt(choices.size()));
    }

    private boolean chance(int percent) {
        return random.nextInt(100) < percent;
    }
}
