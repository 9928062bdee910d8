-- Replies with the time, and then what each key holds.

local reply = {now}
for i, key in ipairs(KEYS) do reply[i + 1] = redis.call('GET', key) end
return reply
