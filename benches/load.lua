-- A wrk script for one thread, which prints one line of JSON. Its arguments are `enqueue` or `drain`, and NAME=VALUE:
--
--   batch     jobs a request
--   queues    it takes q0, q1... in turn
--   jobs      a file with a job a line, which are sent in turn
--   failing   every nth job fails, and is retried an hour later
--
-- A claim settles what an earlier one got.
local ffi = require("ffi")
ffi.cdef("typedef struct { long s, ns; } stamp; int clock_gettime(int, stamp *);")
local stamp = ffi.new("stamp")
local function now()
  ffi.C.clock_gettime(1, stamp)
  return tonumber(stamp.s) + tonumber(stamp.ns) / 1e9
end

local set = { batch = 1, queues = 1, failing = 0 }
local bodies, held, turn, mode, thread = {}, {}, 0, nil, nil
done_jobs, refused, other, first, last = 0, 0, 0, 0, 0

function setup(own) thread = own end

function init(args)
  mode = args[1]
  for _, arg in ipairs(args) do
    for name, value in arg:gmatch("(%w+)=(.+)") do set[name] = tonumber(value) or value end
  end
  local jobs = { not set.jobs and '{"payload":"' .. ("x"):rep(98) .. '"}' or nil }
  for line in set.jobs and io.lines(set.jobs) or function() end do jobs[#jobs + 1] = line end
  for from = 0, #jobs - 1, set.batch do
    local batch = {}
    for n = 1, set.batch do batch[n] = jobs[(from + n - 1) % #jobs + 1] end
    bodies[#bodies + 1] = "[" .. table.concat(batch, ",") .. "]"
  end
  first = now()
end

function request()
  turn = turn + 1
  local path = "/v1/queues/q" .. turn % set.queues
  if mode == "enqueue" then return wrk.format("POST", path .. "/jobs", nil, bodies[turn % #bodies + 1]) end
  return wrk.format("POST", path .. "/claim", nil, '{"max":' .. set.batch .. (table.remove(held) or "") .. "}")
end

local function hold_leases(body)
  local complete, fail, _, at = {}, {}, body:find('"lease":"', 1, true)
  while at do
    local entry = '{"lease":' .. body:match('^"[^"]+"', at)
    done_jobs = done_jobs + 1
    if set.failing > 0 and done_jobs % set.failing == 0 then
      fail[#fail + 1] = entry .. ',"error":"the service was away","retry_in":3600}'
    else
      complete[#complete + 1] = entry .. "}"
    end
    _, at = body:find('"lease":"', at, true)
  end
  if #complete + #fail == 0 then return end
  last = now()
  held[#held + 1] = ',"complete":[' .. table.concat(complete, ",") .. '],"fail":[' .. table.concat(fail, ",") .. "]"
end

function response(status, _, body)
  if status == 429 or status == 503 then refused = refused + 1
  elseif status >= 300 then other = other + 1
  elseif mode == "enqueue" then done_jobs, last = done_jobs + set.batch, now()
  else hold_leases(body) end
end

function done(summary, latency)
  local errors = summary.errors
  print(('{"jobs_per_second":%d,"requests":%d,"refused":%d,"errors":%d,"median_ms":%.1f}'):format(
    thread:get("done_jobs") / (thread:get("last") - thread:get("first")), summary.requests, thread:get("refused"),
    thread:get("other") + errors.connect + errors.read + errors.write + errors.timeout, latency:percentile(50) / 1e3))
end
