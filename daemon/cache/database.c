#include "daemon/cache/database.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/base/descriptor.h"

#define FORMAT_VERSION 1
#define APPLICATION_ID 0x6375706A /* "cupj" */
#define TEXT_OF(number) #number
#define PRAGMA(name, value) "PRAGMA " name " = " TEXT_OF(value) ";"

/* Pages, an index entry and a checksum. */
#define ROW_BYTES (8 * KIB)

enum {
    EVICTIONS_A_TRIM = 64,
    /* For another daemon's transaction. Nobody waits for this: the disk counts as stalled long
     * before. */
    LOCK_PATIENCE_MS = 60 * 1000
};

/* The journal keeps the file whole when the daemon is killed. Nothing is synced: after a power cut
 * the checksums catch what is lost. Bodies have their own table, so that noting a use does not copy
 * one. */
/* clang-format off */
static const char settings[] =
    "PRAGMA journal_mode = TRUNCATE; PRAGMA synchronous = OFF;"
    "PRAGMA cache_size = -512; PRAGMA secure_delete = FAST;";
static const char schema[] =
    "PRAGMA auto_vacuum = FULL; BEGIN IMMEDIATE;"
    PRAGMA("application_id", APPLICATION_ID) PRAGMA("user_version", FORMAT_VERSION)
    "CREATE TABLE IF NOT EXISTS entries (id INTEGER PRIMARY KEY, key BLOB, variant BLOB, scope INTEGER, used INTEGER);"
    "CREATE UNIQUE INDEX IF NOT EXISTS by_key ON entries (key, variant);"
    "CREATE INDEX IF NOT EXISTS by_use ON entries (used);"
    "CREATE TABLE IF NOT EXISTS bodies (id INTEGER PRIMARY KEY, checksum BLOB, body BLOB);"
    "CREATE TRIGGER IF NOT EXISTS drop_body AFTER DELETE ON entries BEGIN DELETE FROM bodies WHERE id = old.id; END;"
    "COMMIT;";
/* For exports. Any file may lack it, in part too, since earlier releases pass over it. One that cannot
 * be written to gets a temporary table. */
#define NAMES "TABLE IF NOT EXISTS names (key BLOB PRIMARY KEY, name BLOB, owner BLOB) WITHOUT ROWID;"
static const char names_schema[] =
    "CREATE " NAMES
    "CREATE TRIGGER IF NOT EXISTS drop_name AFTER DELETE ON entries"
    " WHEN NOT EXISTS (SELECT 1 FROM entries WHERE key = old.key) BEGIN DELETE FROM names WHERE key = old.key; END;";

enum query {
    BEGIN, COMMIT, GET, DROP, MAKE_WAY, ADD, ADD_BODY, TOUCH, EVICT, CLEAR, ROWS, BYTES, CHANGES,
    ADD_NAME, NEXT_NAME, UNNAMED, QUERY_COUNT
};

#define NEXT_USE "(SELECT coalesce(max(used), 0) + 1 FROM entries)"

static const char *const queries[QUERY_COUNT] = {
    [BEGIN] = "BEGIN IMMEDIATE",
    [COMMIT] = "COMMIT",
    [GET] = "SELECT id, checksum, body FROM entries LEFT JOIN bodies USING (id) WHERE key = ?1 ORDER BY used DESC",
    [DROP] = "DELETE FROM entries WHERE id = ?3",
    [MAKE_WAY] = "DELETE FROM entries WHERE key = ?1 AND (variant = ?2 OR id NOT IN"
                 " (SELECT id FROM entries WHERE key = ?1 ORDER BY used DESC LIMIT ?3))",
    [ADD] = "INSERT INTO entries (key, variant, scope, used) VALUES (?1, ?2, ?3, " NEXT_USE ")",
    [ADD_BODY] = "INSERT INTO bodies VALUES (last_insert_rowid(), ?1, ?2)",
    [TOUCH] = "UPDATE entries SET used = " NEXT_USE " WHERE key = ?1 AND variant = ?2",
    [EVICT] = "DELETE FROM entries WHERE id = (SELECT id FROM entries ORDER BY used LIMIT 1)",
    [CLEAR] = "DELETE FROM entries WHERE scope = ?3",
    [ADD_NAME] = "INSERT OR IGNORE INTO names SELECT key, substr(?2, 1, 32), substr(?2, 33) FROM entries WHERE key = ?1",
    [NEXT_NAME] = "SELECT key, name FROM names WHERE key > ?1 AND owner = ?2 AND length(key) = 32 AND length(name) = 32"
                  " ORDER BY key LIMIT 1",
    [UNNAMED] = "SELECT count(*) FROM entries WHERE scope = ?3 AND key NOT IN (SELECT key FROM names)",
    [CHANGES] = "PRAGMA data_version",
    [ROWS] = "SELECT count(*) FROM entries",
    [BYTES] = "SELECT (page_count - freelist_count) * page_size"
              " FROM pragma_page_count, pragma_freelist_count, pragma_page_size",
};
/* clang-format on */

struct database {
    const char *folder;
    char *path;
    size_t limit;
    sqlite3 *handle; /* or NULL */
    struct file_id file;
    uint64_t changes; /* SQLite's count of what other daemons have written */
    sqlite3_stmt *statements[QUERY_COUNT];
    int failure; /* the first of this operation; later statements are then skipped */
    struct database_status status;
};

/* What a query takes as ?1, ?2 and ?3, if it does. */
struct arguments {
    struct bytes first, second;
    int64_t number;
};

struct database *database_new(const char *folder, size_t limit)
{
    struct database *database = NEW(struct database);
    database->folder = folder;
    database->path = memory_printf("%s%s/cache.sqlite", folder[0] == '/' ? "" : "./", folder);
    database->limit = limit;
    return database;
}

static void close_file(struct database *database)
{
    for (size_t i = 0; i < QUERY_COUNT; i++)
        sqlite3_finalize(database->statements[i]);
    memset(database->statements, 0, sizeof database->statements);
    sqlite3_close(database->handle);
    database->handle = NULL;
    database->status.entries = database->status.bytes = 0;
}

void database_free(struct database *database)
{
    close_file(database);
    free(database->path);
    free(database);
}

const struct database_status *database_status(const struct database *database)
{
    return &database->status;
}

static bool set_problem(struct database *database, const char *problem)
{
    snprintf(database->status.problem, sizeof database->status.problem, "%s", problem);
    return false;
}

static bool check(struct database *database, int result)
{
    if (result != SQLITE_OK && result != SQLITE_ROW && result != SQLITE_DONE && !database->failure)
        database->failure = result;
    return !database->failure;
}

static sqlite3_stmt *bound(struct database *database, enum query query, struct arguments arguments)
{
    sqlite3_stmt *statement = database->statements[query];
    sqlite3_bind_blob64(statement, 1, arguments.first.data, arguments.first.size, SQLITE_STATIC);
    sqlite3_bind_blob64(statement, 2, arguments.second.data, arguments.second.size, SQLITE_STATIC);
    sqlite3_bind_int64(statement, 3, arguments.number);
    return statement;
}

/* Returns the query's one number, or else how many rows it changed. */
static uint64_t run(struct database *database, enum query query, struct arguments arguments)
{
    if (database->failure)
        return 0;
    sqlite3_stmt *statement = bound(database, query, arguments);
    int result = sqlite3_step(statement);
    int64_t number = result == SQLITE_ROW ? sqlite3_column_int64(statement, 0)
                                          : sqlite3_changes(database->handle);
    sqlite3_reset(statement);
    return check(database, result) ? (uint64_t)number : 0;
}

static const struct arguments none;

static struct bytes bytes_of_digest(const struct digest *digest)
{
    return (struct bytes){(const char *)digest->bytes, sizeof digest->bytes};
}

/* Another daemon may have put a sound file in its place already. */
static void remove_files(const struct database *database)
{
    if (!file_is_at(database->file, database->path))
        return;
    char *journal = memory_printf("%s-journal", database->path);
    unlink(journal);
    unlink(database->path);
    free(journal);
}

/* Ends an operation. False if it failed. */
static bool settle(struct database *database)
{
    uint64_t changes = run(database, CHANGES, none);
    if (changes != database->changes)
        database->status.entries = run(database, ROWS, none);
    database->changes = changes;
    database->status.bytes = run(database, BYTES, none);
    int failure = database->failure;
    database->failure = SQLITE_OK;
    if (!failure)
        return true;
    set_problem(database, sqlite3_errstr(failure));
    close_file(database); /* which rolls back; the next operation opens it again */
    if (failure == SQLITE_CORRUPT || failure == SQLITE_NOTADB || failure == SQLITE_ERROR ||
        failure == SQLITE_CONSTRAINT) {
        remove_files(database);
        database->status.damaged++;
        set_problem(database, "");
    }
    return false;
}

/* Leaves room for `size` more bytes under `limit`, with at most so many evictions. */
static void make_room(struct database *database, size_t size, size_t limit, size_t most)
{
    while (most-- && run(database, BYTES, none) + size > limit && run(database, EVICT, none))
        database->status.entries--;
}

static bool make_folder(struct database *database)
{
    for (char *slash = database->path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(database->path, strchr(slash + 1, '/') ? 0755 : 0700);
    }
    int folder = open(database->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return folder >= 0 ? close(folder) == 0 : set_problem(database, strerror(errno));
}

/* Reads the header without SQLite, which may write even to open a file. */
static bool inspect_file(struct database *database)
{
    enum {
        USER_VERSION_AT = 15,
        APPLICATION_AT = 17
    };
    uint32_t header[25] = {0};
    struct stat status;
    int fd = open(database->path, O_RDONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    bool readable = fd >= 0 && fstat(fd, &status) == 0 && read(fd, header, sizeof header) >= 0;
    if (!readable)
        set_problem(database, strerror(errno));
    descriptor_close(&fd);
    if (!readable)
        return false;
    database->file = (struct file_id){status.st_dev, status.st_ino};
    if (status.st_uid != geteuid())
        return set_problem(database, "its file belongs to another user");
    if (ntohl(header[APPLICATION_AT]) == APPLICATION_ID &&
        ntohl(header[USER_VERSION_AT]) > FORMAT_VERSION)
        return set_problem(database, "in a newer format, and left untouched");
    return true;
}

static void create_tables(struct database *database)
{
    sqlite3_stmt *tables = NULL;
    bool empty =
        check(database, sqlite3_prepare_v2(database->handle, "SELECT count(*) FROM sqlite_master",
                                           -1, &tables, NULL)) &&
        check(database, sqlite3_step(tables)) && sqlite3_column_int(tables, 0) == 0;
    sqlite3_finalize(tables);
    if (empty)
        check(database, sqlite3_exec(database->handle, schema, NULL, NULL, NULL));
    if (!database->failure && sqlite3_exec(database->handle, names_schema, NULL, NULL, NULL))
        sqlite3_exec(database->handle, "PRAGMA temp_store = MEMORY; CREATE TEMP " NAMES, NULL, NULL,
                     NULL);
}

static bool open_file(struct database *database)
{
    if (!make_folder(database) || !inspect_file(database))
        return false;
    if (check(database,
              sqlite3_open_v2(database->path, &database->handle, SQLITE_OPEN_READWRITE, NULL)) &&
        check(database, sqlite3_busy_timeout(database->handle, LOCK_PATIENCE_MS)) &&
        check(database, sqlite3_exec(database->handle, settings, NULL, NULL, NULL)))
        create_tables(database);
    for (size_t i = 0; i < QUERY_COUNT && !database->failure; i++)
        check(database,
              sqlite3_prepare_v2(database->handle, queries[i], -1, &database->statements[i], NULL));
    database->status.entries = run(database, ROWS, none);
    return settle(database);
}

static bool is_open(struct database *database)
{
    if (database->handle && file_is_at(database->file, database->path))
        return true;
    close_file(database); /* it was removed or replaced */
    uint64_t damaged = database->status.damaged;
    return open_file(database) || (database->status.damaged > damaged && open_file(database));
}

/* It covers the key too, so a body cannot turn up under another. */
static struct digest checksum(const struct digest *key, struct bytes body)
{
    struct hasher hasher;
    hasher_init(&hasher);
    hasher_digest(&hasher, key);
    hasher_bytes(&hasher, body);
    return hasher_result(&hasher);
}

static struct bytes column(sqlite3_stmt *row, int index)
{
    const char *data = sqlite3_column_blob(row, index);
    return (struct bytes){data, (size_t)sqlite3_column_bytes(row, index)};
}

static struct entry *read_entry(sqlite3_stmt *row, const struct digest *key,
                                const struct tenant *tenant)
{
    struct digest expected = checksum(key, column(row, 2));
    if (!bytes_equal(column(row, 1), bytes_of_digest(&expected)))
        return NULL;
    struct buffer body = {0};
    buffer_add_bytes(&body, column(row, 2));
    return entry_new(key, tenant, memory_take(&body));
}

static void get_key(struct database *database, struct fetch *fetch, const struct digest *key,
                    const struct tenant *tenant)
{
    int64_t damaged[MOST_VARIANTS];
    size_t damaged_count = 0;
    sqlite3_stmt *rows = bound(database, GET, (struct arguments){.first = bytes_of_digest(key)});
    for (int result; fetch->offered < MOST_VARIANTS &&
                     check(database, result = sqlite3_step(rows)) && result == SQLITE_ROW;
         fetch->offered++) {
        struct entry *entry = read_entry(rows, key, tenant);
        if (entry) {
            entry->name = fetch->name;
            entries_add(&fetch->found, entry);
        } else {
            damaged[damaged_count++] = sqlite3_column_int64(rows, 0);
        }
    }
    sqlite3_reset(rows);
    database->status.damaged += damaged_count;
    while (damaged_count)
        database->status.entries -=
            run(database, DROP, (struct arguments){.number = damaged[--damaged_count]});
}

/* A tenant's number is too short to hand out results by. */
static struct digest owner_of(const struct tenant *tenant)
{
    struct hasher hasher;
    hasher_init(&hasher);
    tenant_hash(tenant, &hasher);
    return hasher_result(&hasher);
}

static void add_name(struct database *database, const struct entry *entry)
{
    struct digest both[] = {entry->name, owner_of(&entry->tenant)};
    run(database, ADD_NAME,
        (struct arguments){bytes_of_digest(&entry->key), {(const char *)both, sizeof both}, 0});
}

static bool find_next(struct database *database, struct fetch *fetch)
{
    struct digest after = fetch->key, owner = owner_of(&fetch->tenant);
    struct arguments arguments = {bytes_of_digest(&after), bytes_of_digest(&owner),
                                  (int64_t)fetch->tenant.number};
    sqlite3_stmt *row = bound(database, NEXT_NAME, arguments);
    int result = sqlite3_step(row);
    if (check(database, result) && result == SQLITE_ROW) {
        memcpy(&fetch->key, column(row, 0).data, sizeof fetch->key);
        memcpy(&fetch->name, column(row, 1).data, sizeof fetch->name);
    }
    sqlite3_reset(row);
    if (result != SQLITE_ROW)
        fetch->unnamed = run(database, UNNAMED, arguments);
    return result == SQLITE_ROW;
}

static void get(struct database *database, struct fetch *fetch)
{
    if (!fetch->takes_next || find_next(database, fetch))
        get_key(database, fetch, &fetch->key, &fetch->tenant);
    if (fetch->has_importer) {
        struct digest key = imported_key(&fetch->name, &fetch->importer);
        get_key(database, fetch, &key, &fetch->importer);
    }
    fetch->is_answered = !database->failure;
}

static size_t size_on_disk(const struct entry *entry)
{
    return entry->body.size + entry->body.size / 256 + ROW_BYTES;
}

static void put(struct database *database, const struct entry *entry)
{
    struct bytes key = bytes_of_digest(&entry->key), variant = bytes_of_digest(&entry->variant);
    struct digest sum = checksum(&entry->key, entry->body);
    run(database, BEGIN, none);
    database->status.entries -=
        run(database, MAKE_WAY, (struct arguments){key, variant, MOST_VARIANTS - 1});
    /* What is over the bound already is database_trim()'s to evict. */
    size_t bytes = run(database, BYTES, none);
    make_room(database, size_on_disk(entry), bytes > database->limit ? bytes : database->limit,
              SIZE_MAX);
    database->status.entries +=
        run(database, ADD, (struct arguments){key, variant, (int64_t)entry->tenant.number});
    run(database, ADD_BODY, (struct arguments){bytes_of_digest(&sum), entry->body, 0});
    add_name(database, entry);
    run(database, COMMIT, none);
}

void database_perform(struct database *database, struct database_operation *operation)
{
    const struct entry *entry = operation->entry;
    bool is_put = operation->verb == DATABASE_PUT;
    if ((is_put && size_on_disk(entry) + 4 * ROW_BYTES > database->limit) || !is_open(database))
        return;
    switch (operation->verb) {
    case DATABASE_OPEN:
        if (sqlite3_db_readonly(database->handle, "main"))
            set_problem(database, sqlite3_errstr(SQLITE_READONLY));
        return;
    case DATABASE_GET:
        get(database, &operation->fetch);
        break;
    case DATABASE_PUT:
        put(database, entry);
        break;
    case DATABASE_TOUCH:
        if (database->status.problem[0])
            return;
        run(database, TOUCH,
            (struct arguments){bytes_of_digest(&entry->key), bytes_of_digest(&entry->variant), 0});
        add_name(database, entry);
        break;
    case DATABASE_CLEAR:
        database->status.entries -=
            run(database, CLEAR, (struct arguments){.number = (int64_t)operation->tenant.number});
        break;
    case DATABASE_TRIM:
        run(database, BEGIN, none);
        make_room(database, 0, database->limit, EVICTIONS_A_TRIM);
        run(database, COMMIT, none);
        break;
    }
    if (settle(database) && is_put)
        set_problem(database, "");
}

bool database_needs_trim(const struct database *database)
{
    const struct database_status *status = &database->status;
    return status->bytes > database->limit && status->entries && !status->problem[0];
}
