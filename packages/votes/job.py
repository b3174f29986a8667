"""Counts votes in Redis, for a live ranking, and moves the log of them to MariaDB.

A person has ten votes a day, and one for each option. With REDIS_URL (redis://HOST:6379/0) and
MARIADB_URL (mysql://USER:PASSWORD@HOST:3306/DATABASE) in the environment:

    jobowner deploy votes --secret REDIS_URL --secret MARIADB_URL
    jobowner schedule add flush-votes votes action=flush --every 10s
    jobowner submit votes person=ana option=tea
    jobowner submit votes action=ranking
"""

import time
from datetime import UTC, datetime
from urllib.parse import unquote, urlsplit

import pymysql
import redis

VOTES_PER_DAY = 10
DAY_S = 86400
REMEMBER_DAYS = 30
FLUSH_ROWS = 2000

# One script, so that the rules, the ranking and the log change together or not at all. A ballot
# maps each option to the task that chose it: a task that runs again finds its own id there.
CAST = """
local ballot, ranking, log = unpack(KEYS)
local task, person, option, at, most, forget_at = unpack(ARGV)
if tonumber(redis.call('TIME')[1]) >= tonumber(forget_at) then return 'too late' end
local earlier = redis.call('HGET', ballot, option)
if earlier == task then return 'counted' end
if earlier then return 'already voted for this option today' end
if redis.call('HLEN', ballot) >= tonumber(most) then return 'no votes left today' end
redis.call('HSET', ballot, option, task)
redis.call('EXPIREAT', ballot, forget_at)
redis.call('ZINCRBY', ranking, 1, option)
redis.call('XADD', log, '*', 'task', task, 'person', person, 'option', option, 'at', at)
return 'counted'
"""
TABLE = """
CREATE TABLE IF NOT EXISTS votes (
    task_id VARCHAR(100) PRIMARY KEY,
    person VARCHAR(100) NOT NULL,
    choice VARCHAR(100) NOT NULL,
    cast_at DATETIME NOT NULL
) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin
"""
INSERT = "INSERT INTO votes VALUES (%s, %s, %s, %s) ON DUPLICATE KEY UPDATE task_id = task_id"


def init(ctx):
    if ctx.on_node:
        url = ctx.secrets["REDIS_URL"]
        ctx.state.redis = redis.Redis.from_url(url, decode_responses=True, socket_timeout=10)
        ctx.state.cast = ctx.state.redis.register_script(CAST)


def free(ctx):
    if ctx.on_node:
        ctx.state.redis.close()


def split(input):
    if input.get("action") in ("ranking", "flush"):
        return [{"action": input["action"]}]
    for key in ("person", "option"):
        if not isinstance(input.get(key), str) or not 0 < len(input[key]) <= 100:
            raise ValueError(f"A vote needs {key!r}: a text of 1 to 100 characters.")
    # The time is fixed here, so that a retry after midnight is still the same vote.
    at = int(time.time())
    return [{"action": "vote", "person": input["person"], "option": input["option"], "at": at}]


def map(task, ctx):
    return {"vote": vote, "ranking": ranking, "flush": flush}[task["action"]](task, ctx)


def reduce(outputs):
    return outputs[0]


def vote(task, ctx):
    day, person = task["at"] // DAY_S, task["person"]
    forget_at = (day + REMEMBER_DAYS) * DAY_S
    return ctx.state.cast(
        keys=[f"votes:ballot:{day}:{person}", "votes:ranking", "votes:log"],
        args=[ctx.task_id, person, task["option"], task["at"], VOTES_PER_DAY, forget_at],
    )


def ranking(task, ctx):
    best = ctx.state.redis.zrevrange("votes:ranking", 0, 99, withscores=True)
    return [{"option": option, "votes": int(votes)} for option, votes in best]


def flush(task, ctx):
    """Entries leave Redis only once MariaDB has them, and its key ignores any that come twice."""
    store, moved = ctx.state.redis, 0
    with connect(ctx.secrets["MARIADB_URL"]) as database, database.cursor() as cursor:
        cursor.execute(TABLE)
        while entries := store.xrange("votes:log", count=FLUSH_ROWS):
            cursor.executemany(INSERT, [row(entry) for _, entry in entries])
            database.commit()
            moved += store.xdel("votes:log", *(key for key, _ in entries))
            if len(entries) < FLUSH_ROWS:
                break  # what is arriving now can wait for the next run
    return {"moved": moved}


def row(entry):
    cast_at = datetime.fromtimestamp(int(entry["at"]), UTC)
    return entry["task"], entry["person"], entry["option"], cast_at


def connect(url):
    parts = urlsplit(url)
    return pymysql.connect(
        host=parts.hostname,
        port=parts.port or 3306,
        user=unquote(parts.username or ""),
        password=unquote(parts.password or ""),
        database=parts.path.lstrip("/"),
        read_timeout=30,
    )
