-- Applies one replica's batch as a whole: settlements, then renewals, then reservations.
--
-- maas:spent:<account>:<seconds>  the tokens charged in a window; it ends when the key expires
-- maas:held:<account>             a sorted set of "<id>:<tokens>", scored by when they lapse
-- maas:settled:<replica>          the last settlement applied, so that a batch can be resent

local replica, lease, settlements, renewals, reservations = unpack(cmsgpack.unpack(ARGV[1]))
local clock = redis.call("TIME")
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

-- The set holds its own sum, negated to sort first, so that the two can only expire together.
local SUM = "sum"

local function tokens_of(hold)
  return tonumber(string.match(hold, "%d+$"))
end

local function release(key, hold)
  if redis.call("ZREM", key, hold) == 1 then
    redis.call("ZINCRBY", key, tokens_of(hold), SUM)
  end
end

local function keep(key, hold)
  if redis.call("ZADD", key, now + lease, hold) == 1 then
    redis.call("ZINCRBY", key, 0 - tokens_of(hold), SUM)
  end
  redis.call("PEXPIRE", key, lease)
end

local function held_in(key)
  local held, due = 0, redis.call("ZRANGEBYSCORE", key, "-inf", now, "WITHSCORES")
  for i = 1, #due, 2 do
    if due[i] == SUM then
      held = held - due[i + 1]
    else
      held = held - tokens_of(due[i])
      release(key, due[i])
    end
  end
  return held
end

-- Written even without settlements: a full Valkey refuses only a script's first write, and
-- must then admit nobody, as it could not charge them.
local mark, last = "maas:settled:" .. replica, settlements[#settlements]
local applied = tonumber(redis.call("GET", mark)) or 0
redis.call("SET", mark, math.max(applied, last and last[1] or 0), "EX", 86400)

for _, settlement in ipairs(settlements) do
  local serial, account, hold, windows, tokens = unpack(settlement)
  release("maas:held:" .. account, hold)
  if serial > applied and tokens > 0 then
    for _, window in ipairs(windows) do
      local key = "maas:spent:" .. account .. ":" .. window[1]
      if redis.call("INCRBY", key, tokens) == tokens then
        redis.call("EXPIRE", key, window[1])
      end
    end
  end
end

for _, renewal in ipairs(renewals) do
  keep("maas:held:" .. renewal[1], renewal[2])
end

local verdicts = {}
for index, reservation in ipairs(reservations) do
  local account, hold, windows = unpack(reservation)
  local key = "maas:held:" .. account
  release(key, hold) -- A resent reservation must not count against itself.
  local held, admitted, balances = held_in(key), true, {}
  for position, window in ipairs(windows) do
    local seconds, limit = window[1], window[2]
    local counter = "maas:spent:" .. account .. ":" .. seconds
    local spent = tonumber(redis.call("GET", counter)) or 0
    local ends_in = spent > 0 and redis.call("PTTL", counter) or seconds * 1000
    balances[position] = { seconds, limit, spent, held, ends_in }
    admitted = admitted and spent + held < limit
  end
  if admitted then
    keep(key, hold)
  end
  verdicts[index] = { admitted, balances }
end
return cmsgpack.pack(verdicts)
