package duemq;

import static org.junit.jupiter.api.Assertions.assertTrue;

import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.reflect.Method;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.extension.ExtensionContext;
import org.junit.jupiter.api.extension.InvocationInterceptor;
import org.junit.jupiter.api.extension.ReflectiveInvocationContext;

/** A deliberate difference, listed in docs/migrating.md. Against Artemis the test must fail. */
@Retention(RetentionPolicy.RUNTIME)
@Tag(DiffersFromArtemis.TAG)
@ExtendWith(DiffersFromArtemis.FailsOnArtemis.class)
@interface DiffersFromArtemis {
    String TAG = "differs-from-artemis";

    /** On Artemis the result depends on timing, so there the test may also pass. */
    boolean sometimes() default false;

    final class FailsOnArtemis implements InvocationInterceptor {
        @Override
        public void interceptTestMethod(
                Invocation<Void> test, ReflectiveInvocationContext<Method> method, ExtensionContext context)
                throws Throwable {
            if (!Broker.IS_ARTEMIS) {
                test.proceed();
                return;
            }
            try {
                test.proceed();
            } catch (Exception | AssertionError failure) {
                System.out.println("Differs on Artemis: " + method.getExecutable().getName() + ": " + failure);
                return;
            }
            DiffersFromArtemis mark = method.getExecutable().getAnnotation(DiffersFromArtemis.class);
            assertTrue(mark != null && mark.sometimes(), "Artemis does this too");
        }

        @Override
        public void interceptTestTemplateMethod(
                Invocation<Void> test, ReflectiveInvocationContext<Method> method, ExtensionContext context)
                throws Throwable {
            interceptTestMethod(test, method, context);
        }
    }
}
