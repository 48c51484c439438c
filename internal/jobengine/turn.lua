
-- Has take.lua deal the next jobs when it pops the last of a front. This text follows deal.lua.
popped = function(key, job, portion)
  if call('HGET', P .. 'fair:' .. key, 'mark') == job then deal(open(key), tonumber(portion)) end
end
