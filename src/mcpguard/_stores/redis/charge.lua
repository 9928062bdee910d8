-- Charges a batch of calls, each all or none: the twin of `take` in meters.py.
--
-- ARGV[1] is JSON: a list of calls, each [spend, charge, charge, ...], whose charges take their
-- keys from KEYS in order. A charge is a kind and its terms; or the position of an equal one before
-- it; or `true` for the second key of the charge before it, as in `stored_keys` in packing.py.
-- The reply is the time; if any call does not fit, in a list with (call, charge, wait) of each.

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
  local mark, live = read_mark(stored), 0
  local written, expiries = mark.written, mark.sooner
  for _, name in ipairs(mark.sources) do
    if name:sub(1, 1) ~= '~' then
      expiries[name] = expiries[name] or mark.expiry
      if expiries[name] > now then live = live + 1 else written[name], written['~' .. name] = nil end
    end
  end
  local sources = {}
  for _, name in ipairs(mark.sources) do
    if written[name] then sources[#sources + 1] = name end
  end
  if not written['*'] then mark.overflow = 0 end
  if written[source] then
    if keeps_previous == 1 then
      if not written['~' .. source] then sources[#sources + 1] = '~' .. source end
      written['~' .. source] = written[source]
    end
  elseif live >= 64 then
    source = '*'
    if mark.overflow > 0 or not written[source] then mark.overflow = mark.overflow + 1 end
  end
  if not written[source] then sources[#sources + 1] = source end
  written[source] = math.max(now, written[source] or now)
  expiries[source] = math.max(now + life, expiries[source] or now)
  mark.sources, mark.expiry = sources, math.max(mark.expiry, now + life)
  return nil, pack_mark(mark)
end

function kinds.unmarked(stored, window, known)
  for source, time in pairs(read_mark(stored).written) do
    if now - time < window and not known[source] then return 2 ^ 53 - 1 end
  end
end

local reply, offset = {now}, 0
for number, call in ipairs(cjson.decode(ARGV[1])) do
  local writes, worst, longest = {}, nil, -1
  local terms, stored
  for i = 1, #call - 1 do
    local key, given = KEYS[offset + i], call[i + 1]
    if given == true then
      stored = redis.call('GET', key) or (terms[1] ~= 'slots' and stored)
    else
      terms, stored = type(given) == 'number' and call[given + 2] or given, redis.call('GET', key)
    end
    local wait, state, life = kinds[terms[1]](stored, unpack(terms, 2))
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
