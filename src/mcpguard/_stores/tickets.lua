-- Single-use tickets: a sorted set of tickets by deadline, in milliseconds on the Redis clock.
-- ARGV is a ticket, to claim it; or a ticket, its life and the most that are kept, to issue it.

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

if not ARGV[2] then
  local deadline = redis.call('ZSCORE', KEYS[1], ARGV[1])
  if not deadline then return 0 end
  redis.call('ZREM', KEYS[1], ARGV[1])
  return now < tonumber(deadline) and 1 or 2
end

-- Trim first, so that the new ticket is not the one to go.
redis.call('ZREMRANGEBYRANK', KEYS[1], 0, -ARGV[3])
redis.call('ZADD', KEYS[1], string.format('%.0f', now + ARGV[2]), ARGV[1])
-- An hour more, so that a late answer can be told from a forged one.
local life = ARGV[2] + 3600000
if redis.call('PTTL', KEYS[1]) < life then
  redis.call('PEXPIRE', KEYS[1], string.format('%.0f', life))
end
return 0
