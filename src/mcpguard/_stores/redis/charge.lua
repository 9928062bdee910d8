-- Charges a batch of calls, each all or none: the twin of `take` in meters.py.
--
-- ARGV[1] is JSON: a list of calls, each [spend, charge, charge, ...], whose charges take their
-- keys from KEYS in order. A charge is a kind and its terms, or the position of an equal one before
-- it. The reply is the time; if any call does not fit, in a list with (call, charge, wait) of each.

-- Each kind gives a wait; or nil, and then the state to write, if any, and its life.
local kinds = {}

-- A span of time is whole microseconds and a remainder in units of 1/amount.
-- Stored: when the bucket is full again, its remainder, and the amount.
function kinds.bucket(stored, amount, debt, debt_rest, size, size_rest)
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
  return nil, struct.pack('>ddd', now + debt, debt_rest, amount), debt + 1
end

-- Stored: the total spent, then (expiry, cost) for each charge.
function kinds.quota(stored, amount, cost, window)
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
  return nil, struct.pack('>d', total) .. log .. struct.pack('>dd', expiry, cost), expiry - now
end

-- Stored: (holder, expiry) for each slot that is taken.
function kinds.slots(stored, amount, holder, life)
  local kept, last = {}, now + life
  for at = 1, #(stored or ''), 16 do
    local _, expiry = struct.unpack('>dd', stored, at)
    if expiry > now then
      kept[#kept + 1] = stored:sub(at, at + 15)
      last = math.max(last, expiry)
    end
  end
  if #kept >= amount then return 0 end
  return nil, table.concat(kept) .. struct.pack('>dd', holder, now + life), last - now
end

function kinds.mark(stored, source, life, keeps_previous)
  local sources, written, expiry = read_mark(stored)
  if not written[source] then
    local places = 0
    for _, name in ipairs(sources) do
      if name:sub(1, 1) ~= '~' then places = places + 1 end
    end
    if places >= 64 then source = '*' end
  elseif keeps_previous == 1 then
    if not written['~' .. source] then sources[#sources + 1] = '~' .. source end
    written['~' .. source] = written[source]
  end
  if not written[source] then sources[#sources + 1] = source end
  written[source] = math.max(now, written[source] or now)
  return nil, pack_mark(sources, written, math.max(expiry, now + life))
end

function kinds.unmarked(stored, window, known)
  local _, written = read_mark(stored)
  for source, time in pairs(written) do
    if now - time < window and not known[source] then return 2 ^ 53 - 1 end
  end
end

local reply, offset = {now}, 0
for number, call in ipairs(cjson.decode(ARGV[1])) do
  local writes, worst, longest = {}, nil, -1
  for i = 1, #call - 1 do
    local key, terms = KEYS[offset + i], call[i + 1]
    if type(terms) == 'number' then terms = call[terms + 2] end
    local wait, state, life = kinds[terms[1]](redis.call('GET', key), unpack(terms, 2))
    if state then writes[#writes + 1] = {key, state, life} end
    if wait and wait > longest then worst, longest = i, wait end
  end
  if worst then
    reply[#reply + 1] = {number - 1, worst - 1, longest}
  elseif call[1] == 1 then
    for _, write in ipairs(writes) do keep(unpack(write)) end
  end
  offset = offset + #call - 1
end
return #reply == 1 and now or reply
