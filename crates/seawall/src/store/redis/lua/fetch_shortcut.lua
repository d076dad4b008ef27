-- What `fetch.lua` does for a fresh entry and for a key with no hash, at about half of its cost.
-- For a fresh entry it gives the time, the entry's text and its value.

local call, key = redis.call, KEYS[1]
call('PEXPIREAT', key, '1', 'GT')
if ARGV[5] == '' or call('HSTRLEN', key, 'value') <= ARGV[5] + 0 then
  local held = call('HMGET', key, 'stamp', 'entry', 'value')
  local time = call('TIME')
  local now = time[1] * 1000 + (time[2] - time[2] % 1000) / 1000
  local stamp = ARGV[1] .. '@' .. ARGV[7]
  if held[1] == stamp and ARGV[4] == '' then
    local fresh, keep, revision = string.match(held[2], '^%d+ %d+ (%d+) (%d+) %d+(.*)$')
    if revision == ARGV[6] and fresh + 0 > now and keep + 0 > now then
      held[1] = now
      return held
    end
  elseif not held[1] and ARGV[2] ~= '0' then
    local ends = string.format('%.0f', now + ARGV[3])
    call('HSET', key, 'stamp', stamp, 'entry', '', 'lease', ARGV[2] .. ' ' .. ends, 'marks', '')
    call('PEXPIREAT', key, ends)
    return 'leased'
  end
end
