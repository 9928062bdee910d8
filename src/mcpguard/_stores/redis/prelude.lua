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

-- Stored: the mark's expiry, then (when written, length, name) for each source, and then for each
-- note on a source. Returns a table like `Marked` in meters.py, with `sources` for their order.
local function read_mark(stored)
  local mark = {sources = {}, written = {}, sooner = {}, overflow = 0}
  mark.expiry = stored and struct.unpack('>d', stored) or now
  local at = 9
  while mark.expiry > now and at <= #stored do
    local time, name
    time, name, at = struct.unpack('>dI4c0', stored, at)
    local written, overflow, source = name:match('^~note1%.(%d+)%.(%d+)%.(.*)$')
    if not source then
      mark.sources[#mark.sources + 1], mark.written[name] = name, time
    elseif mark.written[source] == tonumber(written) then
      mark.sooner[source], mark.overflow = -time, mark.overflow + overflow
    end
  end
  return mark
end

-- Returns the state and its life. It leaves out a source that `written` has lost.
local function pack_mark(mark)
  local parts, notes = {struct.pack('>d', mark.expiry)}, {}
  for _, source in ipairs(mark.sources) do
    local time, expiry = mark.written[source], mark.sooner[source] or mark.expiry
    local overflow = source == '*' and mark.overflow or 0
    if time then
      parts[#parts + 1] = struct.pack('>dI4', time, #source) .. source
      if overflow > 0 or expiry < mark.expiry then
        local note = string.format('~note1.%.0f.%.0f.', time, overflow) .. source
        notes[#notes + 1] = struct.pack('>dI4', -expiry, #note) .. note
      end
    end
  end
  return table.concat(parts) .. table.concat(notes), mark.expiry - now
end

