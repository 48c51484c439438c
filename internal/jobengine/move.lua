-- Moves jobs between lists. Redis does not roll a script back, so all that can
-- fail comes before the first write. Payloads are compared, never decoded.
local at = 1
local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local function arg()
  at = at + 1
  return ARGV[at]
end

local function num() return tonumber(arg()) end

local function place()
  local p = {jobs = {}}
  p.key, p.index, p.name, p.gate, p.rule, p.wait = unpack(ARGV, at + 1, at + 6)
  at = at + 6
  return p
end

-- Takes an empty bin out of its indexes.
local function tidy(bin)
  if bin.index == '' or call('EXISTS', bin.key) == 1 then return end
  call('SREM', bin.index, bin.name)
  if bin.gate == '' then return end
  call('ZREM', P .. 'gate:' .. bin.gate, bin.name)
  if call('EXISTS', P .. 'gate:' .. bin.gate) == 0 then call('ZREM', P .. 'due', bin.gate) end
end

-- Lists a place that has gained n jobs in its indexes.
local function enter(p, n)
  if p.index ~= '' then call('SADD', p.index, p.name) end
  if p.gate ~= '' then
    call('ZADD', P .. 'gate:' .. p.gate, 'NX', now, p.name)
    call('ZADD', P .. 'due', 'NX', now + p.wait, p.gate)
  end
  if p.rule ~= '' then call('HINCRBY', P .. 'matched', p.rule, n) end
end

local function fill(p)
  local n = #p.jobs
  if n == 0 then return end
  if p.key ~= '' then
    for i = 1, n, 1000 do call(p.push, p.key, unpack(p.jobs, i, math.min(i + 999, n))) end
  end
  enter(p, n)
end

-- Carries out a plan for at most so many jobs, and returns the positions of those
-- it moved. A job that is no longer next at the source's tail is left out. Push,
-- if given, is the command with which jobs enter.
local function move(most, push)
  local from, to, moved = place(), {}, {}
  for i = 1, num() do
    to[i] = place()
    to[i].push = push or 'LPUSH'
    to[tostring(i)] = to[i] -- as the jobs name it
    -- These fail on a key of the wrong type.
    if to[i].key ~= '' then call('LLEN', to[i].key) end
    if to[i].index ~= '' then call('SCARD', to[i].index) end
  end
  local n = num()
  local tail = from.key ~= '' and n > 0 and call('LRANGE', from.key, -n, -1)
  -- This loop is most of a sweep's cost to Redis, so it reads only locals.
  local argv, first, count, last, held = ARGV, at - 2, 0, tail and #tail, from.index ~= ''
  at = at + 3 * n
  for i = 1, n do
    local job = argv[first + 3 * i]
    if count < most and (not tail or tail[last - count] == job) then
      local p = to[argv[first + 3 * i + 1]]
      count = count + 1
      moved[count] = i
      if held then job = job:sub((job:find('\n', 1, true) or 0) + 1) end
      job = argv[first + 3 * i + 2] .. job
      if p.push == 'RPUSH' then table.insert(p.jobs, 1, job) else p.jobs[#p.jobs + 1] = job end
    end
  end
  if tail then call('LTRIM', from.key, 0, -#moved - 1) end
  for _, p in ipairs(to) do fill(p) end
  tidy(from)
  return moved, from
end
