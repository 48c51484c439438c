-- Broadcasts questions to the workers, unless another node has in this round. Returns
-- how many workers are listening. KEYS are the round's record and its list of replies.
local listening = redis.call('GET', KEYS[1])
if listening then return tonumber(listening) end
redis.call('DEL', KEYS[2])
for i = 2, #ARGV do listening = redis.call('PUBLISH', ARGV[1], ARGV[i]) end
redis.call('SET', KEYS[1], listening, 'EX', 10)
return listening
