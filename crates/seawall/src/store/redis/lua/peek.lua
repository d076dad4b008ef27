-- ARGV: epoch. Changes nothing.
-- Gives the entry if there is one, the time left on the lease if it is held, and the open writes.

local record = false
if entry then
  local fresh = math.min(entry.fresh, entry.keep) - now
  local value = redis.call('HGET', KEYS[1], 'value')
  record = { entry.version, now - entry.born, fresh, entry.keep - now, entry.load, value }
end
return { record, lease ~= nil and lease.ends > now and lease.ends - now, #marks }
