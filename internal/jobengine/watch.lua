-- Looks at the ends of lists. For each it is given the key, that of the jobs aside, and the job that
-- was newest at the last look. It returns the length, how many more jobs are aside or in lanes, how
-- many have arrived, the oldest time in the lanes in milliseconds, and the newest and the oldest job.
local out = {}
local farthest = 20000

for i = 2, #ARGV, 3 do
  local key, aside, seen = unpack(ARGV, i, i + 2)
  local length, elsewhere, since = redis.pcall('LLEN', key), call('LLEN', aside), 0
  if type(length) == 'table' then length = 0 end
  local oldest = elsewhere > 0 and call('LINDEX', aside, -1) or length > 0 and call('LINDEX', key, -1) or ''
  local fair = call('HMGET', P .. 'fair:' .. key, 'count', 'since')
  if fair[1] then
    elsewhere = elsewhere + fair[1]
    since = math.min(fair[2], call('ZRANGE', P .. 'ages:' .. key, 0, 0, 'WITHSCORES')[2] or fair[2]) / 1000
  end
  local gained = length > 0 and seen ~= '' and redis.pcall('LPOS', key, seen, 'MAXLEN', farthest)
  if type(gained) ~= 'number' then gained = math.min(length, farthest) end
  out[#out + 1] = {length, elsewhere, gained, since, length > 0 and call('LINDEX', key, 0) or '', oldest}
end
return out
