-- Comes before each script that handles states, whose forms are in packing.py. Every number stays
-- a whole one below 2^53. Times are microseconds on the Redis clock.

local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]

local function keep(key, state, life)
  if life > 0 then
    redis.call('SET', key, state, 'PX', string.format('%.0f', math.ceil(life / 1000) + 1))
  else
    redis.call('PEXPIRE', key, 0)  -- deletes it, with no need of DEL in an ACL
  end
end

-- Stored: the mark's expiry, then (when written, length, name) for each source.
local function read_mark(stored)
  local sources, written = {}, {}
  local expiry = stored and struct.unpack('>d', stored) or now
  local at = 9
  while expiry > now and at <= #stored do
    local time, source
    time, source, at = struct.unpack('>dI4c0', stored, at)
    sources[#sources + 1], written[source] = source, time
  end
  return sources, written, expiry
end

-- Gives the state and its life. It leaves out a source that `written` has lost.
local function pack_mark(sources, written, expiry)
  local parts = {struct.pack('>d', expiry)}
  for _, each in ipairs(sources) do
    if written[each] then parts[#parts + 1] = struct.pack('>dI4', written[each], #each) .. each end
  end
  return table.concat(parts), expiry - now
end

