-- ARGV: epoch, token, the lease's length, the version to replace or ''.
-- Gives 'fresh', 'leased' or 'busy', and the entry if there is one.

local token = ARGV[2]

local function answer(outcome)
  if not entry then
    return { outcome, false }
  end
  local fresh = math.min(entry.fresh, entry.keep) - now
  local value = redis.call('HGET', KEYS[1], 'value')
  return { outcome, { entry.version, now - entry.born, fresh, entry.keep - now, entry.load, value } }
end

if entry and entry.fresh > now and entry.version ~= ARGV[4] then
  return answer('fresh')
end
if holds_lease(token) then
  return answer('leased')
end
if lease and lease.ends > now then
  return answer('busy')
end

-- What is loaded during a write may be the old row, so it must not outlive that write's deadline.
lease = { token = token, ends = now + ARGV[3] }
for _, mark in ipairs(marks) do
  lease.cap = math.min(lease.cap or math.huge, mark.deadline)
end
save()
return answer('leased')
