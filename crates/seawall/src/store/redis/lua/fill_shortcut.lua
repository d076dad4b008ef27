-- What `fill.lua` does for a key that has nothing but the caller's lease, at about half of its cost.
-- Its first write is the value's, which a full server and a replica refuse.

local call, key, last = redis.call, KEYS[1], #ARGV
local held = call('HMGET', key, 'stamp', 'entry', 'lease', 'marks')
if held[2] == '' and held[4] == '' and held[1] == ARGV[1] .. '@' .. ARGV[last - 1]
  and string.match(held[3], '^(%d+) %d+$') == ARGV[2] and ARGV[5] + 0 > 0
then
  local time = call('TIME')
  local now = time[1] * 1000 + (time[2] - time[2] % 1000) / 1000
  local keep = string.format('%.0f', now + ARGV[5])
  local entry = string.format(
    '%s %.0f %.0f %s %s%s', ARGV[3], now, now + ARGV[4], keep, ARGV[6], ARGV[last - 2])
  if last == 10 then
    call('HSET', key, 'entry', entry, 'lease', '', 'value', ARGV[7])
  else
    call('HSET', key, 'entry', entry, 'lease', '')
  end
  call('PEXPIREAT', key, keep)
  return ARGV[5] + 0
end
