import java.util.EnumSet;
import javax.servlet.DispatcherType;
import org.apache.solr.servlet.CoreContainerProvider;
import org.apache.solr.servlet.SolrDispatchFilter;
import org.eclipse.jetty.http2.server.HTTP2CServerConnectionFactory;
import org.eclipse.jetty.server.HttpConfiguration;
import org.eclipse.jetty.server.HttpConnectionFactory;
import org.eclipse.jetty.server.Server;
import org.eclipse.jetty.server.ServerConnector;
import org.eclipse.jetty.servlet.ServletContextHandler;

/** Serves Solr's web application, as `bin/solr` does. Solr reads its own system properties. */
public final class Node {
    private Node() {}

    public static void main(String[] arguments) throws Exception {
        var server = new Server();
        var http = new HttpConfiguration();
        // The nodes speak HTTP/2 to each other.
        var connector = new ServerConnector(
                server, new HttpConnectionFactory(http), new HTTP2CServerConnectionFactory(http));
        connector.setHost(System.getProperty("host"));
        connector.setPort(Integer.getInteger("jetty.port"));
        server.addConnector(connector);

        var solr = new ServletContextHandler(server, "/solr");
        solr.addEventListener(new CoreContainerProvider());
        solr.addFilter(SolrDispatchFilter.class, "/*", EnumSet.of(DispatcherType.REQUEST));
        server.start();
    }
}
