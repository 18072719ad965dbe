// A server that does no work, to show what the machine and the load generator allow. It answers
// each getData with the data of the latest create, which is right for a tree of one node.
// Usage: idle_server LISTENING_DESCRIPTOR

#include <arpa/inet.h>
#include <err.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

enum { CREATE = 1, GET_DATA = 4, SYNC = 9 };
enum { INPUT_BYTES = 1 << 14, DATA_BYTES = 256, EVENTS = 256 };
enum { STAT_BYTES = 68, DATA_LENGTH_IN_STAT = 52, ZXID_AND_ERROR_BYTES = 12, HANDSHAKE_BYTES = 37 };

struct client {
    int socket, has_session;
    size_t filled;
    char input[INPUT_BYTES];
};

// The body of every reply to getData.
static char node[DATA_BYTES + STAT_BYTES];
static size_t node_bytes;

static uint32_t get_int(const char *from) {
    uint32_t value;
    memcpy(&value, from, 4);
    return ntohl(value);
}

static void put_int(char *to, uint32_t value) {
    value = htonl(value);
    memcpy(to, &value, 4);
}

static void remember(const char *data) {
    size_t size = 4 + get_int(data);
    if (size > DATA_BYTES) errx(1, "the data is too long");
    memset(node, 0, sizeof node);
    memcpy(node, data, size);
    put_int(node + size + DATA_LENGTH_IN_STAT, size - 4);
    node_bytes = size + STAT_BYTES;
}

// Writes the reply without its length, and returns that.
static size_t answer(struct client *client, const char *request, char *reply) {
    if (!client->has_session) {
        // A request's first fields, less its zxid, are a response that grants what was asked.
        client->has_session = 1;
        memcpy(reply, request, 4);
        memcpy(reply + 4, request + 12, HANDSHAKE_BYTES - 4);
        return HANDSHAKE_BYTES;
    }
    uint32_t opcode = get_int(request + 4);
    const char *path = request + 8, *body = node;
    size_t body_bytes = opcode == GET_DATA ? node_bytes : 0;
    if (opcode == CREATE || opcode == SYNC) {
        body = path;
        body_bytes = 4 + get_int(path);
    }
    if (opcode == CREATE) remember(path + body_bytes);
    memcpy(reply, request, 4);
    memset(reply + 4, 0, ZXID_AND_ERROR_BYTES);
    memcpy(reply + 4 + ZXID_AND_ERROR_BYTES, body, body_bytes);
    return 4 + ZXID_AND_ERROR_BYTES + body_bytes;
}

static void serve(struct client *client) {
    static char output[INPUT_BYTES * sizeof node];
    char *input = client->input;
    ssize_t received = read(client->socket, input + client->filled, INPUT_BYTES - client->filled);
    if (received <= 0) {
        close(client->socket);
        free(client);
        return;
    }
    size_t left = client->filled + received, size = 0;
    while (left >= 4 && left - 4 >= get_int(input)) {
        size_t reply_bytes = answer(client, input + 4, output + size + 4);
        put_int(output + size, reply_bytes);
        size += 4 + reply_bytes;
        left -= 4 + get_int(input);
        input += 4 + get_int(input);
    }
    memmove(client->input, input, left);
    client->filled = left;
    if (write(client->socket, output, size) != (ssize_t)size) err(1, "write");
}

static void listen_to(int poller, int socket, struct client *client) {
    struct epoll_event interest = {.events = EPOLLIN, .data.ptr = client};
    if (epoll_ctl(poller, EPOLL_CTL_ADD, socket, &interest)) err(1, "epoll_ctl");
}

int main(int count, char **arguments) {
    if (count != 2) errx(2, "usage: idle_server LISTENING_DESCRIPTOR");
    int listener = atoi(arguments[1]), poller = epoll_create1(0), on = 1;
    // Connections inherit this.
    setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    listen_to(poller, listener, NULL);
    for (;;) {
        struct epoll_event events[EVENTS];
        int ready = epoll_wait(poller, events, EVENTS, -1);
        for (int i = 0; i < ready; i++) {
            struct client *client = events[i].data.ptr;
            if (client) {
                serve(client);
                continue;
            }
            if (!(client = calloc(1, sizeof *client))) err(1, "calloc");
            client->socket = accept(listener, NULL, NULL);
            listen_to(poller, client->socket, client);
        }
    }
}
