/* Usage: client ADDRESS SCENARIO ROOT. Every path here is relative to ROOT. */

#include <assert.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <zookeeper/zookeeper.h>

enum { PATIENCE_SECONDS = 30, ANY_VERSION = -1, TEXT_BYTES = 256 };

#define EXPECT(expected, actual) expect(expected, actual, #actual, __LINE__)
#define EXPECT_TEXT(expected, actual) EXPECT(0, strcmp(expected, actual))
#define EXPECT_EVENT(watch, kind, node) \
    (await(watch), EXPECT(kind, (watch)->type), EXPECT_TEXT(node, (watch)->path))
#define OK(call) EXPECT(ZOK, call)

static void expect(long long expected, long long actual, const char *code, int line) {
    if (expected != actual) {
        fprintf(stderr, "line %d: %s: expected %lld, got %lld\n", line, code, expected, actual);
        exit(EXIT_FAILURE);
    }
}

/* Holds the event of one watch. */
struct watch {
    sem_t fired;
    int type;
    char path[TEXT_BYTES];
};

static struct watch *new_watch(void) {
    struct watch *watch = calloc(1, sizeof *watch);
    assert(watch);
    sem_init(&watch->fired, 0, 0);
    return watch;
}

static void record(zhandle_t *zk, int type, int state, const char *path, void *context) {
    (void)zk, (void)state;
    struct watch *watch = context;
    if (type != ZOO_SESSION_EVENT) {
        watch->type = type;
        snprintf(watch->path, sizeof watch->path, "%s", path);
        sem_post(&watch->fired);
    }
}

static void await(struct watch *watch) {
    struct timespec deadline = {.tv_sec = time(NULL) + PATIENCE_SECONDS};
    EXPECT(0, sem_timedwait(&watch->fired, &deadline));
}

static char address_and_root[TEXT_BYTES];

/* The library holds requests back until the session is there. */
static zhandle_t *open_session(void) {
    zhandle_t *zk = zookeeper_init(address_and_root, NULL, PATIENCE_SECONDS * 1000, NULL, NULL, 0);
    assert(zk);
    OK(zoo_exists(zk, "/", 0, NULL));
    return zk;
}

static int add(zhandle_t *zk, const char *path, int mode) {
    return zoo_create(zk, path, "data", 4, &ZOO_OPEN_ACL_UNSAFE, mode, NULL, 0);
}

static struct Stat touch(zhandle_t *zk, const char *path) {
    struct Stat stat;
    OK(zoo_set2(zk, path, "new", 3, ANY_VERSION, &stat));
    return stat;
}

static int try_get(zhandle_t *zk, const char *path) {
    char data[TEXT_BYTES];
    int length = sizeof data;
    return zoo_get(zk, path, 0, data, &length, NULL);
}

/* The result lasts until the next call. */
static const char *text(zhandle_t *zk, const char *path) {
    static char data[TEXT_BYTES];
    int length = sizeof data - 1;
    memset(data, 0, sizeof data);
    OK(zoo_get(zk, path, 0, data, &length, NULL));
    return data;
}

static struct watch *watch_data(zhandle_t *zk, const char *path) {
    struct watch *watch = new_watch();
    char data[TEXT_BYTES];
    int length = sizeof data;
    OK(zoo_wget(zk, path, record, watch, data, &length, NULL));
    return watch;
}

static void test_create(zhandle_t *zk) {
    char path[TEXT_BYTES];
    struct Stat stat;
    OK(add(zk, "/a", ZOO_PERSISTENT));
    OK(zoo_create2(zk, "/a/n-", "data", 4, &ZOO_OPEN_ACL_UNSAFE, ZOO_PERSISTENT_SEQUENTIAL, path,
                   sizeof path, &stat));
    EXPECT_TEXT("/a/n-0000000000", path);
    EXPECT(4, stat.dataLength);
    EXPECT(ZNODEEXISTS, add(zk, "/a", ZOO_PERSISTENT));
    EXPECT(ZNONODE, add(zk, "/missing/child", ZOO_PERSISTENT));
}

static void test_read(zhandle_t *zk) {
    struct String_vector children;
    struct Stat stat;
    OK(add(zk, "/a", ZOO_PERSISTENT));
    EXPECT_TEXT("data", text(zk, "/a"));
    OK(zoo_get_children2(zk, "/", 0, &children, &stat));
    EXPECT(1, children.count);
    EXPECT_TEXT("a", children.data[0]);
    EXPECT(1, stat.numChildren);
    EXPECT(ZNONODE, zoo_exists(zk, "/missing", 0, &stat));
    EXPECT(ZNONODE, try_get(zk, "/missing"));
}

static void test_update(zhandle_t *zk) {
    OK(add(zk, "/a", ZOO_PERSISTENT));
    EXPECT(1, touch(zk, "/a").version);
    EXPECT(ZBADVERSION, zoo_set(zk, "/a", "stale", 5, 0));
    EXPECT_TEXT("new", text(zk, "/a"));
}

static void test_delete(zhandle_t *zk) {
    OK(add(zk, "/a", ZOO_PERSISTENT));
    EXPECT(ZNOTEMPTY, zoo_delete(zk, "/", ANY_VERSION));
    EXPECT(ZBADVERSION, zoo_delete(zk, "/a", 7));
    OK(zoo_delete(zk, "/a", 0));
    EXPECT(ZNONODE, zoo_delete(zk, "/a", ANY_VERSION));
}

static void test_multi(zhandle_t *zk) {
    zoo_op_t ops[3];
    zoo_op_result_t results[3];
    char path[TEXT_BYTES];
    struct Stat stat;
    zoo_create_op_init(&ops[0], "/a", "data", 4, &ZOO_OPEN_ACL_UNSAFE, ZOO_PERSISTENT, path,
                       sizeof path);
    zoo_set_op_init(&ops[1], "/a", "new", 3, 0, &stat);
    zoo_check_op_init(&ops[2], "/a", 1);
    OK(zoo_multi(zk, 3, ops, results));
    EXPECT(1, stat.version);

    zoo_delete_op_init(&ops[0], "/a", 1);
    zoo_check_op_init(&ops[1], "/", 7);
    EXPECT(ZBADVERSION, zoo_multi(zk, 3, ops, results));
    EXPECT(ZOK, results[0].err);
    EXPECT(ZBADVERSION, results[1].err);
    EXPECT(ZRUNTIMEINCONSISTENCY, results[2].err);
    EXPECT_TEXT("new", text(zk, "/a"));
}

static void test_watches(zhandle_t *zk) {
    struct watch *watch = new_watch();
    EXPECT(ZNONODE, zoo_wexists(zk, "/a", record, watch, NULL));
    OK(add(zk, "/a", ZOO_PERSISTENT));
    EXPECT_EVENT(watch, ZOO_CREATED_EVENT, "/a");

    watch = watch_data(zk, "/a");
    touch(zk, "/a");
    EXPECT_EVENT(watch, ZOO_CHANGED_EVENT, "/a");

    struct String_vector children;
    watch = new_watch();
    OK(zoo_wget_children(zk, "/a", record, watch, &children));
    OK(add(zk, "/a/b", ZOO_PERSISTENT));
    EXPECT_EVENT(watch, ZOO_CHILD_EVENT, "/a");

    watch = watch_data(zk, "/a/b");
    OK(zoo_delete(zk, "/a/b", ANY_VERSION));
    EXPECT_EVENT(watch, ZOO_DELETED_EVENT, "/a/b");
}

static void test_acls(zhandle_t *zk) {
    zhandle_t *stranger = open_session();
    struct ACL_vector acl;
    struct Stat stat;
    OK(zoo_add_auth(zk, "digest", "ada:secret", 10, NULL, NULL));
    OK(zoo_create(zk, "/a", "data", 4, &ZOO_CREATOR_ALL_ACL, ZOO_PERSISTENT, NULL, 0));
    OK(zoo_get_acl(zk, "/a", &acl, &stat));
    EXPECT(1, acl.count);
    EXPECT_TEXT("digest", acl.data[0].id.scheme);
    EXPECT(ZNOAUTH, try_get(stranger, "/a"));
    OK(zoo_set_acl(zk, "/a", 0, &ZOO_OPEN_ACL_UNSAFE));
    EXPECT_TEXT("data", text(stranger, "/a"));
}

static void test_ephemerals(zhandle_t *zk) {
    zhandle_t *owner = open_session();
    OK(add(owner, "/a", ZOO_EPHEMERAL));
    EXPECT(zoo_client_id(owner)->client_id, touch(zk, "/a").ephemeralOwner);
    EXPECT(ZNOCHILDRENFOREPHEMERALS, add(zk, "/a/b", ZOO_PERSISTENT));
    struct watch *watch = watch_data(zk, "/a");
    OK(zookeeper_close(owner));
    EXPECT_EVENT(watch, ZOO_DELETED_EVENT, "/a");
}

/* After "ready" the test breaks the connection, and changes "missed" before it mends it. */
static void test_reconnect(zhandle_t *zk) {
    int64_t session = zoo_client_id(zk)->client_id;
    OK(add(zk, "/mine", ZOO_EPHEMERAL));
    OK(add(zk, "/missed", ZOO_PERSISTENT));
    struct watch *mine = watch_data(zk, "/mine");
    struct watch *missed = watch_data(zk, "/missed");
    puts("ready");
    fflush(stdout);

    EXPECT_EVENT(missed, ZOO_CHANGED_EVENT, "/missed");
    EXPECT(session, zoo_client_id(zk)->client_id);
    EXPECT(session, touch(zk, "/mine").ephemeralOwner);
    EXPECT_EVENT(mine, ZOO_CHANGED_EVENT, "/mine");
}

static const struct {
    const char *name;
    void (*run)(zhandle_t *);
} SCENARIOS[] = {
    {"create", test_create}, {"read", test_read},
    {"update", test_update}, {"delete", test_delete},
    {"multi", test_multi},   {"watches", test_watches},
    {"acls", test_acls},     {"ephemerals", test_ephemerals},
    {"reconnect", test_reconnect},
};

int main(int count, char **arguments) {
    EXPECT(4, count);
    snprintf(address_and_root, sizeof address_and_root, "%s%s", arguments[1], arguments[3]);
    zoo_set_debug_level(ZOO_LOG_LEVEL_WARN);
    for (size_t i = 0; i < sizeof SCENARIOS / sizeof *SCENARIOS; i++) {
        if (strcmp(SCENARIOS[i].name, arguments[2]) == 0) {
            SCENARIOS[i].run(open_session());
            return EXIT_SUCCESS;
        }
    }
    fprintf(stderr, "there is no scenario named %s\n", arguments[2]);
    return EXIT_FAILURE;
}
