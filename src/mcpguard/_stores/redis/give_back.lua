-- Refunds charges, frees or renews slots, and undoes marks, as `Return.apply` in protocol.py does.
-- ARGV[1] is JSON, a list with a kind and its terms for each key. The keys of a refund come after
-- the key of its count's last reset, whose terms are ["reset", when it was charged, how many keys].

local kinds = {}

function kinds.bucket(stored, charged_at, amount, debt, debt_rest)
  local full_at, rest, recorded = struct.unpack('>ddd', stored)
  debt = debt - math.max(now - charged_at, 0)
  if debt < 0 or recorded ~= amount then return end
  full_at, rest = full_at - debt, rest - debt_rest
  if rest < 0 then full_at, rest = full_at - 1, rest + amount end
  return struct.pack('>ddd', full_at, rest, amount), full_at + (rest > 0 and 1 or 0) - now
end

function kinds.quota(stored, charged_at, cost, window)
  local earliest = charged_at + window
  if earliest <= now then return end
  local kept, total, last = {}, 0, now
  for at = 9, #stored, 16 do
    local expiry, spent = struct.unpack('>dd', stored, at)
    if earliest <= expiry and expiry <= earliest + math.floor(window / 60) then
      local back = math.min(cost, spent)
      cost, spent = cost - back, spent - back
    end
    if spent > 0 then
      kept[#kept + 1] = struct.pack('>dd', expiry, spent)
      total, last = total + spent, expiry
    end
  end
  return struct.pack('>d', total) .. table.concat(kept), last - now
end

-- Sets how much longer each holder in `terms`, a list of (holder, time), keeps its slot. With
-- `late`, a holder whose slot has lapsed takes it again.
function kinds.slots(stored, terms, late)
  local longer = {}
  for i = 1, #terms, 2 do longer[terms[i]] = terms[i + 1] end
  local kept, last = {}, now
  local function hold(holder, expiry)
    if expiry > now then
      kept[#kept + 1], last = struct.pack('>dd', holder, expiry), math.max(last, expiry)
    end
  end
  for at = 1, #stored, 16 do
    local holder, expiry = struct.unpack('>dd', stored, at)
    if expiry > now then
      hold(holder, longer[holder] and now + longer[holder] or expiry)
      longer[holder] = nil
    end
  end
  for holder, life in pairs(late == 1 and longer or {}) do hold(holder, now + life) end
  return table.concat(kept), last - now
end

function kinds.mark(stored, charged_at, source, life, keeps_previous)
  local mark = read_mark(stored)
  local written = mark.written
  if not written[source] then
    if mark.overflow > 0 and now < charged_at + life then
      mark.overflow = mark.overflow - 1
      if mark.overflow == 0 then written['*'] = nil end
    end
  elseif keeps_previous == 0 or written[source] == charged_at then
    written[source] = written['~' .. source]
  end
  return pack_mark(mark)
end

local skip_to = 0
for i, terms in ipairs(cjson.decode(ARGV[1])) do
  local stored = i > skip_to and (redis.call('GET', KEYS[i]) or (terms[1] == 'slots' and ''))
  if stored and terms[1] == 'reset' then
    local reset_at = read_mark(stored).written.reset
    if reset_at and reset_at >= terms[2] then skip_to = i + terms[3] end
  elseif stored then
    local state, life = kinds[terms[1]](stored, unpack(terms, 2))
    if state then keep(KEYS[i], state, life) end
  end
end
return 0
