package duemq;

import static org.junit.jupiter.api.Assertions.assertThrows;

import java.lang.annotation.Inherited;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.reflect.Method;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.extension.ExtensionContext;
import org.junit.jupiter.api.extension.InvocationInterceptor;
import org.junit.jupiter.api.extension.ReflectiveInvocationContext;

/** A deliberate difference, listed in docs/migrating.md. Against Artemis the test must fail. */
@Inherited
@Retention(RetentionPolicy.RUNTIME)
@Tag(DiffersFromArtemis.TAG)
@ExtendWith(DiffersFromArtemis.FailsOnArtemis.class)
@interface DiffersFromArtemis {
    String TAG = "differs-from-artemis";

    final class FailsOnArtemis implements InvocationInterceptor {
        @Override
        public void interceptTestMethod(
                Invocation<Void> test, ReflectiveInvocationContext<Method> method, ExtensionContext context)
                throws Throwable {
            if (Broker.IS_ARTEMIS) {
                Throwable failure = assertThrows(Throwable.class, test::proceed, "Artemis does this too");
                System.out.println("Differs on Artemis: " + context.getDisplayName() + ": " + failure);
            } else {
                test.proceed();
            }
        }

        @Override
        public void interceptTestTemplateMethod(
                Invocation<Void> test, ReflectiveInvocationContext<Method> method, ExtensionContext context)
                throws Throwable {
            interceptTestMethod(test, method, context);
        }
    }
}
