-- Begins the scripts that work on kept jobs. They also run with no rules, on any Redis that has Lua.
local node, stamp = ARGV[2], ARGV[3]
local taken, takers = P .. 'taken:' .. node, P .. 'takers'

local deleted
-- Is told of each job that leaves a list, if turn.lua has set it.
local popped

-- Forgets the jobs that ARGV names from this position on.
local function forget(from)
  for i = from, #ARGV do deleted = call('HDEL', taken, ARGV[i]) end
end

-- Comes before a job is taken, and returns an error if it could not be kept. A full
-- Redis refuses a script only until its first write, so that is a deletion.
local function sign()
  local refusal = deleted or redis.pcall('HDEL', taken, '')
  if type(refusal) == 'table' then return refusal end
  call('HSET', takers, node, stamp)
end

-- A copy is where its job came from: a side of a list, or SORTED. The lengths of the
-- key and of the extra follow, and on the next line those two and the job. The extra is
-- a score, or the list that the job was moved to.
local function keep(n, side, key, job, extra)
  call('HSET', taken, stamp .. '.' .. n, side .. ' ' .. #key .. ' ' .. #extra .. '\n' .. key .. extra .. job)
end
