-- Run with one connection per thread, so that each reply can be timed and judged by itself.
-- Prints a line per reply: status, seconds taken, and how often a marker stands in its body.
-- A request with no good reply also gets a line with the time at which it was sent.

local ffi = require("ffi")
ffi.cdef [[
  struct moment { long seconds; long nanoseconds; };
  int clock_gettime(int clock, struct moment *moment);
]]
local moment = ffi.new("struct moment")

local function now()
  ffi.C.clock_gettime(1, moment)
  return tonumber(moment.seconds) + tonumber(moment.nanoseconds) / 1e9
end

local threads = 0
function setup(thread)
  threads = threads + 1
  thread:set("position", threads)
end

local bodies = {}
local stride, period, once, marker, due, sent_at, failing

function init(args)
  for line in io.lines(args[1]) do bodies[#bodies + 1] = line end
  stride, once, marker = tonumber(args[2]), args[4] == "once", args[5]
  period = stride / tonumber(args[3])
  due = now() + period * position / stride
  wrk.method = "POST"
  io.stdout:setvbuf("line")
end

function delay()
  return math.max(due - now(), 0) * 1000
end

function request()
  if once then wrk.headers["Idempotency-Key"] = tostring(position) end
  if failing then io.write(string.format("failed %.6f\n", sent_at)) end
  sent_at, failing = now(), true
  return wrk.format(nil, nil, nil, bodies[(position - 1) % #bodies + 1])
end

function response(status, _, body)
  failing = status >= 300
  local _, marks = body:gsub(marker, "")
  io.write(string.format("reply %d %.6f %d\n", status, now() - sent_at, marks))
  if once and status >= 300 then
    due = now() + 0.1 -- the same body again, under the same key
    return
  end
  due, position = due + period, position + stride
  if once and position > #bodies then wrk.thread:stop() end
end

function done(summary)
  local errors = summary.errors
  io.write(string.format("broken %d\n", errors.connect + errors.read + errors.write))
end
