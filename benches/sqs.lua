-- wrk's side of sqs.py. Arguments: the protocol, `send` or `drain`, the queue, and the size of a batch.
-- The protocol `apart` is the native one, used as SQS must be: one request to claim, and another to complete.
local protocol, phase, queue, batch
local payload = string.rep("x", 98)
-- Handles or leases, a reply's worth in each entry, that no request has settled yet.
local unsettled = {}

local function sqs(action, fields)
  local headers = { ["X-Amz-Target"] = "AmazonSQS." .. action, ["Content-Type"] = "application/x-amz-json-1.0" }
  return wrk.format("POST", "/", headers, '{"QueueUrl":"http://127.0.0.1/000000000000/' .. queue .. '",' .. fields .. "}")
end

local function native(route, body)
  return wrk.format("POST", "/v1/queues/" .. queue .. "/" .. route, { ["Content-Type"] = "application/json" }, body)
end

-- A JSON array with an entry for each value. In the pattern, %s is the value and %d its place.
local function array(pattern, values)
  local entries = {}
  for place, value in ipairs(values) do
    entries[place] = pattern:format(value, place)
  end
  return "[" .. table.concat(entries, ",") .. "]"
end

local function send()
  local payloads = {}
  for place = 1, batch do
    payloads[place] = payload
  end
  if protocol ~= "sqs" then
    return native("jobs", array('{"payload":"%s"}', payloads))
  elseif batch == 1 then
    return sqs("SendMessage", '"MessageBody":"' .. payload .. '"')
  end
  return sqs("SendMessageBatch", '"Entries":' .. array('{"MessageBody":"%s","Id":"%d"}', payloads))
end

local function drain()
  local done = table.remove(unsettled)
  if protocol == "native" then
    return native("claim", '{"max":' .. batch .. ',"complete":' .. array('{"lease":"%s"}', done or {}) .. "}")
  elseif protocol == "apart" then
    return native("claim", done and '{"max":0,"complete":' .. array('{"lease":"%s"}', done) .. "}" or '{"max":' .. batch .. "}")
  elseif not done then
    return sqs("ReceiveMessage", '"MessageSystemAttributeNames":["All"],"MaxNumberOfMessages":' .. batch)
  elseif batch == 1 then
    return sqs("DeleteMessage", '"ReceiptHandle":"' .. done[1] .. '"')
  end
  return sqs("DeleteMessageBatch", '"Entries":' .. array('{"ReceiptHandle":"%s","Id":"%d"}', done))
end

local function collect(_, _, body)
  local held = {}
  for handle in body:gmatch(protocol ~= "sqs" and '"lease":"([^"]+)"' or '"ReceiptHandle":"([^"]+)"') do
    held[#held + 1] = handle
  end
  unsettled[#unsettled + 1] = held[1] and held
end

function init(args)
  protocol, phase, queue, batch = args[1], args[2], args[3], tonumber(args[4])
  if phase == "send" then
    local always = send()
    request = function() return always end
  end
end

request, response = drain, collect
