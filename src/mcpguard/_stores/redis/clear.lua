-- Deletes counts, and records the reset of each that held something. ARGV[1] is JSON, a list with
-- [how many keys, the life of that record] for each count. The record's key follows the count's.

local at = 1
for _, count in ipairs(cjson.decode(ARGV[1])) do
  local found = false
  for _ = 1, count[1] do
    if redis.call('GET', KEYS[at]) then
      found = true
      keep(KEYS[at], '', 0)
    end
    at = at + 1
  end
  if found then
    local mark = read_mark(false)
    mark.sources, mark.written, mark.expiry = {'reset'}, {reset = now}, now + count[2]
    keep(KEYS[at], pack_mark(mark))
  end
  at = at + 1
end
return 0
