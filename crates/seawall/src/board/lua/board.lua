-- A board in the hash KEYS[1]. ARGV: whether to read it, and perhaps a name, its note and how long
-- that is kept. Gives each note that was read, with its name and its age.

local reads, name, notes = ARGV[1] == '1', ARGV[2], {}
local is_new = false
if name then
  local text = digits(now) .. ' ' .. digits(now + ARGV[4]) .. ' ' .. ARGV[3]
  is_new = redis.call('HSET', KEYS[1], name, text) == 1
  if redis.call('PTTL', KEYS[1]) < tonumber(ARGV[4]) then
    redis.call('PEXPIRE', KEYS[1], ARGV[4])
  end
end
local fields = (reads or is_new) and redis.call('HGETALL', KEYS[1]) or {}
for index = 1, #fields, 2 do
  local posted, ends, note = string.match(fields[index + 1], '^(%d+) (%d+) (.*)$')
  if not ends or tonumber(ends) <= now then
    redis.call('HDEL', KEYS[1], fields[index])
  elseif reads then
    notes[#notes + 1] = { fields[index], note, math.max(now - posted, 0) }
  end
end
return notes
