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

