-- Replaces records if none has changed since it was read, and replies with whether it did.
-- ARGV has three values for each key: what it held, what it is to hold, and for how many
-- milliseconds. An empty text is no record. An empty life leaves the key alone, and 0 is for ever.

for i, key in ipairs(KEYS) do
  if (redis.call('GET', key) or '') ~= ARGV[3 * i - 2] then return 0 end
end
-- A Redis that is out of memory refuses only a script's first write, so deletions come last.
for i, key in ipairs(KEYS) do
  local text, life = ARGV[3 * i - 1], ARGV[3 * i]
  if text ~= '' and life == '0' then
    redis.call('SET', key, text)
  elseif text ~= '' then
    redis.call('SET', key, text, 'PX', life)
  end
end
for i, key in ipairs(KEYS) do
  if ARGV[3 * i - 1] == '' and ARGV[3 * i] ~= '' then redis.call('PEXPIRE', key, 0) end
end
return 1
