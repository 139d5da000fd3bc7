-- Carries out the orders of orders.py. Each account has two keys: a hash of its balance, and a
-- sorted set of its reservations by when they lapse. The hash also has what each one set aside.
local lease, kept, remembered = tonumber(ARGV[2]), tonumber(ARGV[3]), ARGV[4]
local now = tonumber(redis.call('TIME')[1])
local BALANCE = {'calls', 'tokens', 'nanos', 'estimates'}

local function whole(number) return string.format('%.0f', number) end

local function numbers(hash, ...)
  local values = redis.call('HMGET', hash, ...)
  for at = 1, #values do values[at] = tonumber(values[at]) or 0 end
  return values
end

local function add(hash, fields, amounts)
  for at, field in ipairs(fields) do
    if amounts[at] ~= 0 then redis.call('HINCRBY', hash, field, whole(amounts[at])) end
  end
end

local function release(hash, holds, id)
  if redis.call('ZREM', holds, id) == 0 then return false end
  local held = numbers(hash, 'tokens ' .. id, 'nanos ' .. id)
  add(hash, {'held tokens', 'held nanos'}, {-held[1], -held[2]})
  redis.call('HDEL', hash, 'tokens ' .. id, 'nanos ' .. id)
  return true
end

local function balance_of(hash, holds)
  for _, id in ipairs(redis.call('ZRANGEBYSCORE', holds, '-inf', now - 1)) do
    release(hash, holds, id)
    redis.call('HSET', hash, 'lapsed ' .. id, 1)
    redis.call('HINCRBY', hash, 'estimates', 1)
  end
  return numbers(hash, unpack(BALANCE))
end

local function enter(account, hash, holds, amounts)
  add(hash, BALANCE, amounts)
  local figures = {}
  for at = 2, 5 do figures[at - 1] = account[at] == cjson.null and 'null' or whole(account[at]) end
  redis.call('HSET', hash, 'account', '[' .. cjson.encode(account[1]) .. ',' .. table.concat(figures, ',') .. ']')
  if account[2] ~= cjson.null then
    redis.call('EXPIREAT', hash, whole(account[2] + kept))
    redis.call('EXPIREAT', holds, whole(account[2] + kept))
  end
end

local function keys_of(order, position)
  local at = order.first_key + 2 * (position - 1)
  return KEYS[at], KEYS[at + 1]
end

local carry_out = {}

function carry_out.Reserve(order)
  if redis.call('EXISTS', (keys_of(order, #order.accounts + 1))) == 1 then return end
  local wait
  for position, account in ipairs(order.accounts) do
    local hash, holds = keys_of(order, position)
    local balance, held = balance_of(hash, holds), numbers(hash, 'held calls', 'held tokens', 'held nanos')
    for at = 1, 3 do
      local cap = account[at + 2]
      if cap ~= cjson.null and balance[at] >= cap then return {position, 1, unpack(balance)} end
      if cap ~= cjson.null and order.may_wait and balance[at] + held[at] >= cap then
        wait = wait or {position, 0, unpack(balance)}
      end
    end
  end
  if wait then return wait end
  for position, account in ipairs(order.accounts) do
    local hash, holds = keys_of(order, position)
    local fields = {'held tokens', 'held nanos', 'tokens ' .. order.hold, 'nanos ' .. order.hold}
    add(hash, fields, {order.tokens, order.nanos, order.tokens, order.nanos})
    redis.call('ZADD', holds, now + lease, order.hold)
    enter(account, hash, holds, {1, 0, 0, 0})
  end
end

function carry_out.Settle(order)
  if not redis.call('SET', (keys_of(order, #order.accounts + 1)), 1, 'NX', 'EX', remembered) then return end
  for position, account in ipairs(order.accounts) do
    local hash, holds = keys_of(order, position)
    local had_lapsed = redis.call('HDEL', hash, 'lapsed ' .. order.hold) == 1
    if had_lapsed then redis.call('HINCRBY', hash, 'estimates', -1) end
    if release(hash, holds, order.hold) or had_lapsed or not order.if_held then
      enter(account, hash, holds, order.added)
    end
  end
end

function carry_out.Renew(order)
  for position in ipairs(order.accounts) do
    local _, holds = keys_of(order, position)
    redis.call('ZADD', holds, 'XX', now + lease, order.hold)
  end
end

function carry_out.Read(order)
  local hash, holds = keys_of(order, 1)
  local balance = balance_of(hash, holds)
  balance[4] = balance[4] + redis.call('ZCARD', holds)
  return {redis.call('HGET', hash, 'account') or '', unpack(balance)}
end

local answers = {}
for at, order in ipairs(cjson.decode(ARGV[1])) do answers[at] = carry_out[order.kind](order) or {} end
return answers
