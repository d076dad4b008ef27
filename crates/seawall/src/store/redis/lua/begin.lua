-- ARGV: epoch, mark, the time until the write's deadline.

local id, deadline = ARGV[2], now + ARGV[3]
lease = nil
if entry then
  entry.keep = math.min(entry.keep, deadline)
end
local known = false
for _, mark in ipairs(marks) do
  known = known or mark.id == id
end
if not known then
  marks[#marks + 1] = { id = id, deadline = deadline, overlapped = false }
end
if #marks > 1 then
  overlap_all()
end
save()
