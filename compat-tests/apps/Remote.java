import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.util.Arrays;
import java.util.Collections;
import java.util.Map;
import java.util.Scanner;

/** Lets a test call an object's public methods, with one line of JSON each way. */
final class Remote {
    private static final ObjectMapper JSON = new ObjectMapper();

    private Remote() {}

    static void serve(Object target) throws Exception {
        for (var lines = new Scanner(System.in); lines.hasNextLine(); ) {
            var answer = answer(target, JSON.readTree(lines.nextLine()));
            System.out.println(JSON.writeValueAsString(answer));
        }
        System.exit(0);
    }

    /** A call is an array: the method's name, and then its arguments. */
    private static Map<String, Object> answer(Object target, JsonNode call) throws Exception {
        Method method = Arrays.stream(target.getClass().getMethods())
                .filter(each -> each.getName().equals(call.get(0).asText()))
                .findAny()
                .orElseThrow();
        var types = method.getGenericParameterTypes();
        var arguments = new Object[types.length];
        for (int n = 0; n < types.length; n++) {
            arguments[n] = JSON.convertValue(call.get(n + 1), JSON.constructType(types[n]));
        }
        try {
            return Collections.singletonMap("result", method.invoke(target, arguments));
        } catch (InvocationTargetException error) {
            var trace = new StringWriter();
            error.getCause().printStackTrace(new PrintWriter(trace));
            return Map.of("error", trace.toString());
        }
    }
}
