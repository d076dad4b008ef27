-- ARGV[3] is the server that has the caller's earlier changes, or '' if it made none. If that is
-- not this one, they may have been acknowledged there after this epoch began here.
-- Gives the id of the last event, and the server.

if not unbroken or (ARGV[3] ~= '' and ARGV[3] ~= server) then
  start_epoch()
end
local last = redis.call('XREVRANGE', KEYS[2], '+', '-', 'COUNT', 1)[1]
if not last then
  start_epoch()
end
return { last and last[1] or epoch .. '-0', server }
