-- Charges a batch of calls, each all or none. The twin of meters.py, in doubles: every number
-- stays a whole one below 2^53. Times are microseconds on the Redis clock.
--
-- ARGV[1] is JSON: a list of calls, each [spend, count, count, ...], whose counts take their keys
-- from KEYS in order. The reply lists (call, count, wait) for each call that does not fit.

local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]

-- A span of time is whole microseconds and a remainder in units of 1/amount.
-- Stored: when the bucket is full again, its remainder, and the amount.
local function bucket(stored, amount, debt, debt_rest, size, size_rest)
  local full_at, rest, recorded = 0, 0, amount
  if stored then full_at, rest, recorded = struct.unpack('>ddd', stored) end
  local owed = full_at - now
  if owed >= 0 then
    if recorded ~= amount then  -- the only products, which round once they pass 2^53
      local spent = owed * recorded + rest
      owed, rest = math.floor(spent / amount), math.fmod(spent, amount)
    end
    debt, debt_rest = debt + owed, debt_rest + rest
    if debt_rest >= amount then debt, debt_rest = debt + 1, debt_rest - amount end
  end
  local wait = debt - size + (debt_rest > size_rest and 1 or 0)
  if wait > 0 and recorded ~= amount then
    wait = math.ceil(((debt - size) * amount + (debt_rest - size_rest)) / recorded)
  end
  if wait > 0 then return wait end
  return 0, struct.pack('>ddd', now + debt, debt_rest, amount), debt + 1
end

-- Stored: the total spent, then (expiry, cost) for each charge.
local function quota(stored, amount, cost, window)
  local total, at = cost, 9
  stored = stored or struct.pack('>d', 0)
  total = total + struct.unpack('>d', stored)
  while at < #stored do
    local expiry, spent = struct.unpack('>dd', stored, at)
    if expiry > now and total <= amount then break end
    total, at = total - spent, at + 16
    if expiry > now and total <= amount then return expiry - now end
  end
  local log, expiry = stored:sub(at), now + window
  if #log >= 60 * 16 then
    local grid = math.floor(window / 60)
    local past = math.fmod(expiry, grid)
    if past > 0 then expiry = expiry + grid - past end
  end
  if #log > 0 then
    local last, spent = struct.unpack('>dd', log, #log - 15)
    if last >= expiry then log, expiry, cost = log:sub(1, -17), last, cost + spent end
  end
  return 0, struct.pack('>d', total) .. log .. struct.pack('>dd', expiry, cost), expiry - now
end

local refused, offset = {}, 0
for number, call in ipairs(cjson.decode(ARGV[1])) do
  local writes, worst, longest = {}, 0, 0
  for i = 1, #call - 1 do
    local count = call[i + 1]
    local take = #count == 3 and quota or bucket
    local wait, state, life = take(redis.call('GET', KEYS[offset + i]), unpack(count))
    writes[i] = {state, life}
    if wait > longest then worst, longest = i, wait end
  end
  if worst > 0 then
    refused[#refused + 1] = {number - 1, worst - 1, longest}
  elseif call[1] == 1 then
    for i, write in ipairs(writes) do
      local milliseconds = string.format('%.0f', math.ceil(write[2] / 1000) + 1)
      redis.call('SET', KEYS[offset + i], write[1], 'PX', milliseconds)
    end
  end
  offset = offset + #call - 1
end
return refused
