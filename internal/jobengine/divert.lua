
-- Stands in for an LPUSH. While older jobs of their kind may be in the queue, these
-- join it too, and the sweep takes them all in order.
if arg() == 'true' and call('EXISTS', KEYS[1]) == 1 then
  place()
  for _ = 1, num() do place() end
  for i = at + 2, #ARGV, 3 do call('LPUSH', KEYS[1], ARGV[i]) end
else
  move(math.huge)
end
return call('LLEN', KEYS[1])
