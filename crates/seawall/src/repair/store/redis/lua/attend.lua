-- Gives a step and its details: 'called'; or 'restore', with the term and the number that survived;
-- or 'member', with the last event's id, the run, the replication id, the term, the last padding, the
-- latest fence, the epoch's cause, whether this call began the epoch, and whether the fingerprint is
-- the caller's.

-- The first caller with a version of the sentinels' choice decides for all later ones, whose
-- `named_ago` is too small if the sentinels have restarted since.
local is_news = me.named and meta.named ~= me.named

-- An epoch's own number may lie ahead of this server's clock.
local function began_before(ago)
  return (tonumber(meta.began) or tonumber(meta.epoch) / 1000) < now - ago
end

-- The cause, if the epoch cannot go on.
local function loss()
  if not head then
    return 'flush'
  end
  local epoch, term = tonumber(meta.epoch), tonumber(meta.term) or 0
  if has_roll and meta.server ~= run_name then
    if meta.call or next(roll) == nil or string.sub(meta.server or '', 1, 4) ~= 'run:' then
      return 'failover'
    end
    open_call()
  -- A former primary that returns is the same server, and has missed what another one took.
  elseif is_news and began_before(me.named_ago) then
    return 'failover'
  end
  -- The caller has been where the store has not.
  if me.latest > epoch or (me.epoch == epoch and me.term > (tonumber(meta.call) or term)) then
    return 'failover'
  end
  if me.restores == 0 and (meta.call or term > 0) then
    return 'failover'
  end
  if meta.call then
    return take_part()
  end
  if me.epoch == epoch and me.term == term then
    -- Only this shows a rollback of a server that does not say who it is.
    local last = roll[me.member] and roll[me.member].last or head
    return (me.seen > head or me.appended > last) and 'failover' or nil
  end
  -- Another server took a change of the caller's, which no roll call and no later epoch covers.
  if me.changed_on ~= '' and me.changed_on ~= run then
    return (me.epoch == epoch or began_before(me.changed_ago)) and 'failover' or nil
  end
end

local cause = loss()
if cause then
  start_epoch(cause, me.latest)
  head, roll, call = 0, {}, {}
end
if is_news then
  set('named', me.named)
end
if meta.call then
  local restores = roll[me.member] and roll[me.member].state == 'restoring'
  return restores and { 'restore', { meta.call, call.survived } } or { 'called', {} }
end

if has_roll then
  for id, member in pairs(roll) do
    if id ~= me.member and member.ends < now then
      roll[id] = nil
      redis.call('HDEL', KEYS[1], 'n:' .. id)
    end
  end
  if sweeps then
    set_call('swept', now)
  end
  if not roll[me.member] then
    notice('joined', me.member)
    head = head + 1
    enter(me.member, 'new')
  end
  -- A new member appends nothing until one that a roll call would wait for knows of it.
  mine = roll[me.member]
  local admitted = mine.state == 'present' or mine.waits <= now or not anyone('present')
  mine.ends = now + me.silence
  enter(me.member, admitted and 'present' or 'new')
  if admitted and me.epoch == tonumber(meta.epoch) and me.term == (tonumber(meta.term) or 0) then
    for id, number in string.gmatch(me.joined, '(%d+):(%d+)') do
      roll[id] = roll[id] or parse_member(redis.call('HGET', KEYS[1], 'n:' .. id))
      if roll[id] and roll[id].state == 'new' and roll[id].last == tonumber(number) then
        enter(id, 'present')
      end
    end
  end
end
local is_founder = cause and 1 or 0
cause = has_roll and redis.call('HGET', KEYS[1], 'cause') or 'old_node'
local last_id = meta.epoch .. '-' .. digits(head)
local term, fence = meta.term or '0', meta.fence or '0'
local padded = call.padded or 0
local is_named = meta.fingerprint == fingerprint and 1 or 0
return { 'member', { last_id, run, replication_id, term, padded, fence, cause, is_founder, is_named } }
