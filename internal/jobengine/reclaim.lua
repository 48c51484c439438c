
-- Puts back a node's kept jobs, except those whose tickets are out. A live node gives a
-- new stamp, which is above all its tickets. For a dead one, this is the last that was seen.
local dead, tickets, out = ARGV[4] == 'true', tonumber(ARGV[5]), {}
if dead and call('HGET', takers, node) ~= stamp then return 0 end
for i = 6, 5 + tickets do out[tonumber(ARGV[i])] = true end
forget(6 + tickets)

local back = {}
for _, field in ipairs(call('HKEYS', taken)) do
  local ticket, n = field:match('(%d+)%.(%d+)')
  ticket = tonumber(ticket)
  if dead or ticket < tonumber(stamp) and not out[ticket] then back[#back + 1] = {field, ticket, tonumber(n)} end
end
-- The last that was taken goes back first, which restores their order.
table.sort(back, function(a, b) return a[2] > b[2] or a[2] == b[2] and a[3] > b[3] end)

local function putBack(copy)
  local _, at, side, keyLength, extraLength = copy:find('^(%u+) (%d+) (%d+)\n')
  local key, extra = copy:sub(at + 1, at + keyLength), copy:sub(at + keyLength + 1, at + keyLength + extraLength)
  local job = copy:sub(at + keyLength + extraLength + 1)
  if side == 'SORTED' then return redis.pcall('ZADD', key, 'NX', extra, job) end
  local length = redis.pcall('LLEN', key)
  if type(length) == 'table' then return length end
  -- A job that was moved to a worker's own list, and has left it, has been dealt with.
  if extra ~= '' and redis.pcall('LREM', extra, 1, job) ~= 1 then return 0 end
  return redis.pcall(side == 'LEFT' and 'LPUSH' or 'RPUSH', key, job)
end

local returned = 0
if #back > 0 then call('HDEL', taken, '') end -- as in sign
for _, kept in ipairs(back) do
  if type(putBack(call('HGET', taken, kept[1]))) ~= 'table' then
    returned = returned + call('HDEL', taken, kept[1])
  end
end
if call('EXISTS', taken) == 0 then
  call('HDEL', takers, node)
elseif not dead then
  sign()
end
return returned
