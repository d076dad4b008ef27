-- ARGV: epoch, token.

if holds_lease(ARGV[2]) then
  lease = nil
  save()
end
