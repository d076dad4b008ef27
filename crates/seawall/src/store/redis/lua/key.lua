-- One key's entry, lease and marks, read from KEYS[1] for a caller in epoch ARGV[1], less what has
-- expired or was made in another epoch or generation. The generation comes in place of the run.
-- Before that comes the mark of the caller's revision, or ''. Another's entry or failure is left out too.

local revision = table.remove(ARGV)
local stamp = ARGV[1] .. '@' .. run
local held = redis.call('HMGET', KEYS[1], 'stamp', 'entry', 'lease', 'marks', 'uncut')
local ours = held[1] == stamp
-- A failure stands in the lease's field, so whatever replaces or revokes a lease ends it too.
local entry, lease, failure
local marks = {}

if ours then
  local version, born, fresh, keep, load =
    string.match(held[2], '^(%d+) (%d+) (%d+) (%d+) (%d+)' .. revision .. '$')
  if version and tonumber(keep) > now then
    entry = {
      version = version,
      born = tonumber(born),
      fresh = tonumber(fresh),
      keep = tonumber(keep),
      load = load,
    }
    entry.uncut = tonumber(string.match(held[5] or '', '^' .. version .. ' (%d+)$')) or entry.keep
  end
  local token, ends, cap = string.match(held[3], '^(%d+) (%d+) ?(%d*)$')
  if token then
    lease = { token = token, ends = tonumber(ends), cap = tonumber(cap) }
  end
  local stands, text = string.match(held[3], '^failed' .. revision .. ' (%d+) (.*)$')
  if stands and tonumber(stands) > now then
    failure = { ends = tonumber(stands), text = text }
  end
end

for id, deadline, state in string.gmatch(held[4] or '', '(%d+):(%d+):(%a+)') do
  if tonumber(deadline) > now then
    local overlapped = state ~= 'clean' or not ours
    marks[#marks + 1] = { id = id, deadline = tonumber(deadline), overlapped = overlapped }
  end
end

local function holds_lease(token)
  return lease ~= nil and lease.token == token
end

local function overlap_all()
  for _, mark in ipairs(marks) do
    mark.overlapped = true
  end
end

-- The record that follows the token in ARGV, to be kept no later than `cap`.
local function offered(cap)
  if not ARGV[3] then
    return nil
  end
  local keep = math.min(now + ARGV[5], cap or math.huge)
  if keep <= now then
    return nil
  end
  return {
    version = ARGV[3],
    born = now,
    fresh = now + ARGV[4],
    keep = keep,
    load = ARGV[6],
    value = ARGV[7],
    new = true,
  }
end

-- Writes it all back, to expire with the last of its deadlines.
local function save()
  local last, entry_text, lease_text, mark_texts = 0, '', '', {}
  if entry then
    last = entry.keep
    entry_text = string.format(
      '%s %.0f %.0f %.0f %s%s', entry.version, entry.born, entry.fresh, entry.keep, entry.load, revision)
  end
  if lease then
    last = math.max(last, lease.ends)
    lease_text = lease.token .. ' ' .. digits(lease.ends)
    if lease.cap then
      lease_text = lease_text .. ' ' .. digits(lease.cap)
    end
  elseif failure then
    last = math.max(last, failure.ends)
    lease_text = 'failed' .. revision .. ' ' .. digits(failure.ends) .. ' ' .. failure.text
  end
  for i, mark in ipairs(marks) do
    last = math.max(last, mark.deadline)
    local state = mark.overlapped and 'overlapped' or 'clean'
    mark_texts[i] = mark.id .. ':' .. digits(mark.deadline) .. ':' .. state
  end
  if last <= now then
    redis.call('DEL', KEYS[1])
    return
  end
  local fields = {
    'stamp', stamp, 'entry', entry_text, 'lease', lease_text, 'marks', table.concat(mark_texts, ' '),
  }
  if entry and entry.value then
    fields[9], fields[10] = 'value', entry.value
  elseif held[1] and (not entry or entry.new) then
    redis.call('HDEL', KEYS[1], 'value')
  end
  redis.call('HSET', KEYS[1], unpack(fields))
  if entry and entry.uncut and entry.uncut > entry.keep then
    redis.call('HSET', KEYS[1], 'uncut', entry.version .. ' ' .. digits(entry.uncut))
  elseif held[5] then
    redis.call('HDEL', KEYS[1], 'uncut')
  end
  redis.call('PEXPIREAT', KEYS[1], digits(last))
end
