-- For wrk: volunteers that claim a field of base 50 and submit it at once, in the public client's own format.
local threads, claims = {}, {}
local claim, tail
settled, refused = 0, 0

function setup(thread)
    table.insert(threads, thread)
end

function init(args)
    local bins = {}
    for uniques = 1, 50 do
        local count = uniques > 20 and uniques <= 40 and 50000000 or 0
        bins[uniques] = string.format('{"num_uniques":%d,"count":%d}', uniques, count)
    end
    local distribution = args[1] == "detailed" and "[" .. table.concat(bins, ",") .. "]" or "null"
    claim = wrk.format("GET", "/claim/" .. args[1])
    tail = '","client_version":"3.2.0","unique_distribution":' .. distribution .. ',"nice_numbers":[]}'
end

function request()
    local id = table.remove(claims)
    if not id then
        return claim
    end
    local body = '{"claim_id":' .. id .. ',"username":"volunteer' .. math.random(64) .. tail
    return "POST /submit HTTP/1.1\r\nHost: localhost\r\nContent-Length: " .. #body .. "\r\n\r\n" .. body
end

function response(status, headers, body)
    if status ~= 200 then
        refused = refused + 1
    elseif body == '"OK"' then
        settled = settled + 1
    else
        table.insert(claims, body:match('"claim_id":(%d+)'))
    end
end

function done(summary)
    local lost = summary.errors.connect + summary.errors.read + summary.errors.write + summary.errors.timeout
    local rate = threads[1]:get("settled") / summary.duration * 1e6
    io.write(string.format('{"rate": %f, "errors": %d}\n', rate, threads[1]:get("refused") + lost))
end
