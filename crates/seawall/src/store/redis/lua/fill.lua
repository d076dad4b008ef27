-- ARGV: epoch, token, a record. Gives how long it is kept, or nil if it was refused.

if not holds_lease(ARGV[2]) then
  return false
end
entry = offered(lease.cap)
lease = nil
save()
return entry and entry.keep - now or false
