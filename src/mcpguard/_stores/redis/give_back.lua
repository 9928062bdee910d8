-- Refunds charges, frees or renews slots, and withdraws marks: the twin of returns.py. ARGV[1] is
-- JSON, a list with a kind and its terms for each key.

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

-- Sets how much longer each holder in `terms`, a list of (holder, time), keeps its slot.
function kinds.slots(stored, terms)
  local longer = {}
  for i = 1, #terms, 2 do longer[terms[i]] = terms[i + 1] end
  local kept, last = {}, now
  for at = 1, #stored, 16 do
    local holder, expiry = struct.unpack('>dd', stored, at)
    if expiry > now and longer[holder] then expiry = now + longer[holder] end
    if expiry > now then
      kept[#kept + 1] = struct.pack('>dd', holder, expiry)
      last = math.max(last, expiry)
    end
  end
  return table.concat(kept), last - now
end

function kinds.mark(stored, source)
  local sources, written, expiry = read_mark(stored)
  written[source] = nil
  return pack_mark(sources, written, expiry)
end

for i, terms in ipairs(cjson.decode(ARGV[1])) do
  local stored = redis.call('GET', KEYS[i])
  if stored then
    local state, life = kinds[terms[1]](stored, unpack(terms, 2))
    if state then keep(KEYS[i], state, life) end
  end
end
return 0
