-- A wrk script for one thread. Arguments: enqueue or drain, how many queues, and jobs a request.
-- It takes the queues q0, q1... in turn, and a claim completes what an earlier one got. It prints one line of JSON.
local mode, queues, batch, jobs_body
local held, turn, thread = {}, 0, nil
done_jobs, refused, other = 0, 0, 0

function setup(own) thread = own end

function init(args)
  mode, queues, batch = args[1], tonumber(args[2]), tonumber(args[3])
  local job = '{"payload":"' .. ("x"):rep(98) .. '"}'
  jobs_body = "[" .. (job .. ","):rep(batch - 1) .. job .. "]"
end

function request()
  turn = (turn + 1) % queues
  local path = "/v1/queues/q" .. turn
  if mode == "enqueue" then return wrk.format("POST", path .. "/jobs", nil, jobs_body) end
  local body = '{"max":' .. batch .. ',"complete":[' .. (table.remove(held) or "") .. "]}"
  return wrk.format("POST", path .. "/claim", nil, body)
end

function response(status, _, body)
  if status == 429 or status == 503 then refused = refused + 1 return end
  if status >= 300 then other = other + 1 return end
  if mode == "enqueue" then done_jobs = done_jobs + batch return end
  local results = {}
  for lease in body:gmatch('"lease":"([^"]+)"') do results[#results + 1] = '{"lease":"' .. lease .. '"}' end
  if #results > 0 then held[#held + 1] = table.concat(results, ",") end
  done_jobs = done_jobs + #results
end

function done(summary, latency)
  local errors = summary.errors
  print(('{"jobs_per_second":%d,"requests":%d,"refused":%d,"errors":%d,"median_ms":%.1f}'):format(
    thread:get("done_jobs") / summary.duration * 1e6, summary.requests, thread:get("refused"),
    thread:get("other") + errors.connect + errors.read + errors.write + errors.timeout, latency:percentile(50) / 1e3))
end
