-- Single-use tickets: a sorted set of tickets by deadline, in milliseconds on the Redis clock.
-- ARGV is a ticket, to claim it; or, to issue it, a ticket, its life, the most that are kept and
-- the most for one caller. KEYS[2], if given, lists that caller's tickets as JSON, oldest first.

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

if not ARGV[2] then
  local deadline = redis.call('ZSCORE', KEYS[1], ARGV[1])
  if not deadline then return 0 end
  redis.call('ZREM', KEYS[1], ARGV[1])
  return now < tonumber(deadline) and 1 or 2
end

-- An hour more, so that a late answer can be told from a forged one.
local life = ARGV[2] + 3600000

if KEYS[2] then
  local own, share = cjson.decode(redis.call('GET', KEYS[2]) or '[]'), tonumber(ARGV[4])
  if #own >= share then
    local unclaimed = {}
    for _, ticket in ipairs(own) do
      if redis.call('ZSCORE', KEYS[1], ticket) then unclaimed[#unclaimed + 1] = ticket end
    end
    own = unclaimed
    if #own >= share then redis.call('ZREM', KEYS[1], table.remove(own, 1)) end
  end
  own[#own + 1] = ARGV[1]
  redis.call('SET', KEYS[2], cjson.encode(own), 'PX', string.format('%.0f', life))
end

-- Trim first, so that the new ticket is not the one to go.
redis.call('ZREMRANGEBYRANK', KEYS[1], 0, -ARGV[3])
redis.call('ZADD', KEYS[1], string.format('%.0f', now + ARGV[2]), ARGV[1])
if redis.call('PTTL', KEYS[1]) < life then
  redis.call('PEXPIRE', KEYS[1], string.format('%.0f', life))
end
return 0
