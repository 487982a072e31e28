-- For wrk. Arguments: a file of request heads, which are sent in turn, and the size of each one's body.
local requests, sent = {}, 0

function init(arguments)
  local body = string.rep("x", tonumber(arguments[2]))
  for head in io.open(arguments[1], "rb"):read("*a"):gmatch(".-\r\n\r\n") do
    requests[#requests + 1] = head .. body
  end
end

function request()
  sent = sent + 1
  return requests[sent % #requests + 1]
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"requests": %d, "bytes": %d, "p50_us": %d, "p99_us": %d, "errors": ' ..
    '{"connect": %d, "read": %d, "write": %d, "status": %d, "timeout": %d}}',
    summary.requests, summary.bytes, latency:percentile(50), latency:percentile(99),
    errors.connect, errors.read, errors.write, errors.status, errors.timeout))
end
