-- Deletes each key.

for _, key in ipairs(KEYS) do keep(key, '', 0) end
return 0
