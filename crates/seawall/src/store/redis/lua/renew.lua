-- ARGV: epoch, token, the lease's length.

if holds_lease(ARGV[2]) then
  lease.ends = now + ARGV[3]
  save()
end
