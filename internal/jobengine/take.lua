
-- Pops from the first of KEYS that has a job, and keeps a copy of each. For a move the last
-- key is the destination. Returns the position of the key, and then the jobs.
local side, count, toSide, portion = ARGV[4], tonumber(ARGV[5]), ARGV[6], ARGV[7]
local sources, to = #KEYS, ''
if toSide ~= '' then sources, to = #KEYS - 1, KEYS[#KEYS] end
forget(8 + sources)

local function pop(key)
  if toSide == '' then return redis.pcall(side == 'LEFT' and 'LPOP' or 'RPOP', key) end
  if side == 'RIGHT' and toSide == 'LEFT' then return redis.pcall('RPOPLPUSH', key, to) end
  return redis.pcall('LMOVE', key, to, side, toSide)
end

local signed
for i = 1, sources do
  -- An idle fetch looks first, so as to write nothing. One that has just forgotten a job is busy.
  local length = deleted and count or redis.pcall('LLEN', KEYS[i])
  if type(length) == 'table' then return length end
  local out = {i}
  for n = 1, length > 0 and count or 0 do
    local refusal = not signed and sign()
    if refusal then return refusal end
    signed = true
    local job = pop(KEYS[i])
    if not job then break end
    if type(job) == 'table' then return job end
    keep(n, side, ARGV[7 + i], job, to)
    out[n + 1] = job
    if popped then popped(KEYS[i], job, portion) end
  end
  if out[2] then return out end
end
return {}
