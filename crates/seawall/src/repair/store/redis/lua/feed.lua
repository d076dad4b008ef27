-- A cache's meta hash in KEYS[1] and its stream in KEYS[2], for a caller whose format is ARGV[1]
-- and whose fingerprint is ARGV[2], perhaps with a space and its lineage. A cache that has neither
-- in common with this one is turned away before it changes anything.

local fingerprint, lineage = string.match(ARGV[2], '^(%x+) ?(%x*)$')
local META = {
  'format', 'fingerprint', 'epoch', 'server', 'named', 'began', 'term', 'call', 'fence', 'lineage',
}
local meta = {}
for index, value in ipairs(redis.call('HMGET', KEYS[1], unpack(META))) do
  meta[META[index]] = value or nil
end
if meta.format and meta.format ~= ARGV[1] then
  return redis.error_reply('TAKEN in another stored format')
end
-- An earlier release records no lineage, and any may be its own.
local is_related = lineage ~= '' and (meta.lineage or lineage) == lineage
if meta.fingerprint and meta.fingerprint ~= fingerprint and not is_related then
  return redis.error_reply('TAKEN with another identity or key type')
end

-- An earlier release keeps no roll, and leaves the fields of one as it finds them.
local has_roll = not is_old_name(meta.server)
if not has_roll then
  meta.began, meta.term, meta.call, meta.fence = nil, nil, nil, nil
end

local function set(name, value)
  meta[name] = value
  redis.call('HSET', KEYS[1], name, value)
end

if meta.fingerprint == fingerprint and lineage ~= '' and meta.lineage ~= lineage then
  set('lineage', lineage)
end

-- The number of the epoch's last event, unless the stream is lost.
local function last_number()
  local last = meta.epoch and redis.call('XREVRANGE', KEYS[2], '+', '-', 'COUNT', 1)[1]
  return last and tonumber(string.match(last[1], '%d+$')) or nil
end

-- Epochs and terms are times in microseconds, so none comes twice, even if the last one was lost.
-- They also rise, and a later epoch wakes whoever is blocked on the stream.
local function later_than(before)
  return digits(math.max(time[1] * 1000000 + time[2], before + 1))
end

local function start_epoch(cause, after)
  local epoch, named = later_than(math.max(tonumber(meta.epoch) or 0, after)), meta.named
  local first, kin = meta.fingerprint or fingerprint, meta.lineage or lineage
  redis.call('UNLINK', KEYS[1], KEYS[2])
  redis.call('XADD', KEYS[2], epoch .. '-0', 'kind', 'start', 'key', '', 'node', '0')
  meta, has_roll = {}, true
  set('format', ARGV[1])
  set('fingerprint', first)
  if kin ~= '' then
    set('lineage', kin)
  end
  set('epoch', epoch)
  set('server', run_name)
  set('cause', cause)
  set('began', digits(now))
  if named then
    set('named', named)
  end
end

-- A member's field has its state, the time at which it is struck off, the number of its last
-- event, and the time until which it waits for an introduction.
local function parse_member(text)
  local state, ends, last, waits = string.match(text or '', '^(%a+) (%d+) (%d+) (%d+)$')
  return state
    and { state = state, ends = tonumber(ends), last = tonumber(last), waits = tonumber(waits) }
end

local function save_member(id, member)
  local numbers = { digits(member.ends), digits(member.last), digits(member.waits) }
  redis.call('HSET', KEYS[1], 'n:' .. id, member.state .. ' ' .. table.concat(numbers, ' '))
end
