-- One node's report on an origin's budget. ARGV is the report, in the order of REPORT.
-- Gives the node's grant. `budget/store/mod.rs` says how the two are used.
--
-- Dividing the slots takes every node's record. So a large fleet does that only now and then, and keeps
-- the outcome as a plan. A report in between reads and writes only its own record and the plan's sums.

-- No report from anyone for this long means that the store was away, not the nodes.
local PAUSE = 600
-- The longest that a new run waits to hear from the whole fleet.
local MUSTER = 2000
local SILENCE = 1000
-- A plan lasts a millisecond for each node, up to this.
local PLAN_LIFE = 200
local TOKEN = 1000000
local MAX_NODES = 1024
local REPORT = {
  'node', 'number', 'run', 'nodes', 'concurrency', 'rate', 'longest_call', 'slots', 'running',
  'want', 'mint', 'room', 'give', 'ask', 'starved', 'leaving', 'seen', 'grant',
  'rank', 'planned', 'planned_for',
}
local BOOK = {
  'run', 'last', 'expected', 'pot', 'server',
  'planned_at', 'nodes', 'concurrency', 'rate', 'longest_call', 'slots', 'mint', 'room', 'starved',
}

local function named(names, values)
  local record = {}
  for index, name in ipairs(names) do
    record[name] = values[index]
  end
  return record
end

local function packed(names, record)
  local values = {}
  for index, name in ipairs(names) do
    values[index] = record[name]
  end
  return cmsgpack.pack(values)
end

local me = named(REPORT, ARGV)
for name, text in pairs(me) do
  me[name] = tonumber(text)
end

local held = redis.call('HMGET', KEYS[1], 'book', ARGV[1])
local book = held[1] and named(BOOK, cmsgpack.unpack(held[1]))
local before = held[2] and named(REPORT, cmsgpack.unpack(held[2]))
if before and before.number >= me.number then
  return before.grant
end
-- A restart or a failover may have brought back tokens that are spent, and old reports that show slots
-- as free.
if book and book.server and book.server ~= run then
  book = { run = now, last = now, expected = 0, pot = 0 }
end

-- Only a fleet's first report finds the pot full. A node that has tried before has tokens already,
-- and one that comes from another run shows that those in the pot may have been spent.
local brand_new = not book and me.number == 1
if not book or math.abs(now - book.last) > PAUSE then
  book = { run = now, expected = 0, pot = book and book.pot or 0 }
end
if me.run ~= book.run then
  book.expected = math.max(book.expected, me.nodes)
  book.pot = me.run == 0 and book.pot or 0
end

-- Those who want least are satisfied first, and the others split the rest. Every node keeps one
-- slot if there are enough. If there are too few even for those who want one, they take turns.
local function divide(live, wanting)
  local concurrency = book.concurrency
  local crowded = wanting > concurrency
  local least, most = concurrency >= #live and 1 or 0, crowded and 1 or concurrency
  local turn, order = crowded and math.floor(now / 250) or 0, {}
  for index, it in ipairs(live) do
    local want = math.min(math.max(it.want, least), most)
    order[index] = { node = it, want = want, place = (it.rank + turn) % #live }
  end
  table.sort(order, function(a, b)
    return a.want < b.want or (a.want == b.want and a.place < b.place)
  end)
  local left = concurrency
  for index, it in ipairs(order) do
    it.node.planned = math.min(it.want, math.ceil(left / (#live - index + 1)))
    left = left - it.node.planned
  end
  -- What nobody wants is spread evenly, less a little for a node that is about to start.
  left = math.max(left - math.floor(concurrency / 16), 0)
  for _, it in ipairs(live) do
    it.planned = it.planned + math.floor(left / #live) + (it.rank < left % #live and 1 or 0)
    it.planned_for = it.want
  end
end

-- Reads every record, and leaves in the book the sums of the other nodes. Gives the nodes that are
-- there, and whether some that are expected are not.
local function survey()
  local live, fields = { me }, redis.call('HGETALL', KEYS[1])
  book.slots, book.mint, book.room, book.starved = 0, 0, 0, 0
  book.concurrency, book.rate, book.longest_call = me.concurrency, 0, me.longest_call
  for index = 1, #fields, 2 do
    if fields[index] ~= 'book' and fields[index] ~= ARGV[1] then
      local other = named(REPORT, cmsgpack.unpack(fields[index + 1]))
      local age = math.abs(now - other.seen)
      book.longest_call = math.max(book.longest_call, other.longest_call)
      -- A node that has gone keeps the slots that it was using until its calls must have ended.
      if age > SILENCE + other.longest_call then
        redis.call('HDEL', KEYS[1], fields[index])
      elseif age > SILENCE or other.leaving == 1 then
        book.slots = book.slots + math.min(other.slots, other.want)
      else
        live[#live + 1] = other
        book.slots, book.mint = book.slots + other.slots, book.mint + other.mint
        book.room, book.starved = book.room + other.room, book.starved + other.starved
      end
    end
  end
  table.sort(live, function(a, b) return a.node < b.node end)

  -- A report counts towards the muster only if it shows that its node has heard of this run: one
  -- that lay in a frozen server's socket says nothing of what the node holds now.
  local present, wanting = 0, 0
  for rank, it in ipairs(live) do
    it.rank = rank - 1
    book.concurrency = math.min(book.concurrency, it.concurrency)
    if it.rate > 0 and (book.rate == 0 or it.rate < book.rate) then
      book.rate = it.rate
    end
    present = present + (it.run == book.run and 1 or 0)
    wanting = wanting + math.min(it.want, 1)
  end
  local mustering = math.abs(now - book.run) < MUSTER and present < book.expected
  book.nodes = math.max(#live, mustering and book.expected or 0)
  divide(live, wanting)
  return live, mustering
end

-- An earlier release writes the book without a plan. Otherwise the sums are still exact, but for nodes
-- that have since fallen silent, which only count for too much.
local follows_plan = book.planned_at and before and before.planned
  and now >= book.planned_at and now - book.planned_at < math.min(book.nodes, PLAN_LIFE)
  and math.abs(book.planned_at - before.seen) <= SILENCE
  and me.run == book.run and me.leaving + before.leaving == 0
  and me.concurrency == before.concurrency and me.rate == before.rate

local target, mustering, live
if follows_plan then
  for _, sum in ipairs({ 'slots', 'mint', 'room', 'starved' }) do
    book[sum] = book[sum] - before[sum]
  end
  me.rank, me.planned, me.planned_for = before.rank, before.planned, before.planned_for
  -- A node that the plan satisfied, and that now wants more, may take what was kept for that.
  local more = me.planned_for <= me.planned and math.max(me.want - me.planned, 0) or 0
  target = me.planned + math.min(more, math.max(math.floor(book.concurrency / 16), 1))
else
  live, mustering = survey()
  if #live > MAX_NODES then
    return redis.error_reply('ERR more than ' .. MAX_NODES .. ' nodes share one budget')
  end
  target = me.planned
  book.planned_at = (mustering or me.leaving == 1) and 0 or now
end

local nodes, concurrency, whole = book.nodes, book.concurrency, book.rate * TOKEN
local equal_slots = math.floor(concurrency / nodes) + (me.rank < concurrency % nodes and 1 or 0)

-- A node may keep what it holds, but grows only into what nobody else holds.
local function within(wanted, holds, limit, taken)
  return me.leaving == 1 and 0 or math.min(wanted, math.max(holds, limit - taken))
end

-- During a muster, slots that look free may be held by a node that has yet to report. So only a
-- node that is starting takes any.
if mustering then
  target = me.run == 0 and me.slots == 0 and equal_slots or math.min(me.slots, concurrency)
end
local slots = within(target, me.slots, concurrency, book.slots)
local mint = within((whole - whole % nodes) / nodes, me.mint, whole, book.mint)

-- The pot and the nodes together never hold more than one second's worth.
local pot = brand_new and whole or book.pot + me.give
local spare = math.max(whole - book.room, 0)
local tokens = me.leaving == 1 and 0 or math.min(me.ask, pot, spare)
me.room = me.room + tokens
book.pot = math.min(pot - tokens, math.max(spare - me.room, 0))

-- The reply may be lost, so the node counts as holding the more of what it had and what it gets.
me.grant = {
  book.run, nodes, concurrency, book.rate, slots, equal_slots, mint, tokens, book.pot, book.starved,
}
me.slots, me.mint = math.max(slots, me.slots, me.running), math.max(mint, me.mint)
me.want, me.seen = me.leaving == 1 and me.running or me.want, now
for _, sum in ipairs({ 'slots', 'mint', 'room', 'starved' }) do
  book[sum] = book[sum] + me[sum]
end
book.last, book.server = now, run

local fields = { 'book', packed(BOOK, book) }
for _, it in ipairs(live and book.planned_at > 0 and live or { me }) do
  fields[#fields + 1] = digits(it.node)
  fields[#fields + 1] = packed(REPORT, it)
end
redis.call('HSET', KEYS[1], unpack(fields))
redis.call('PEXPIRE', KEYS[1], digits(MUSTER + book.longest_call))
return me.grant
