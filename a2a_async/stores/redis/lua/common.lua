-- The files of this directory are concatenated into one script, which executes a batch of calls on one shard.
--
-- KEYS[1] is the shard's key prefix. It holds a hash tag, so all keys of the shard are in one cluster slot.
-- KEYS[2] is a second name in that slot. Neither key exists. While a slot moves to another node, a cluster rejects
-- a command with several keys if one is missing, so the script never runs on half of a shard.
--
-- Redis cannot roll back, but once a script has written, it is no longer rejected for lack of memory. Each call
-- therefore validates first and writes last.

local redis_call, prefix, calls = redis.call, KEYS[1], {}

-- One clock for all replicas.
local cached_time
local function get_time()
  if not cached_time then
    local clock = redis_call('TIME')
    cached_time = clock[1] + clock[2] / 1e6
  end
  return cached_time
end

local function build_key(kind, id)
  return prefix .. kind .. ':' .. id
end

-- Returns {member, score} for the first `limit` members of the sorted set `key` whose score is at most `max_score`.
local function list_by_score(key, max_score, limit)
  local reply = redis_call('ZRANGEBYSCORE', key, '-inf', max_score, 'WITHSCORES', 'LIMIT', 0, limit)
  local members = {}
  for index = 1, #reply, 2 do
    members[#members + 1] = {reply[index], reply[index + 1]}
  end
  return members
end

-- A log or a journal is a stream. An entry's id is its record's `end`, and its last field is the record's data.
local function append_record(stream, record_end, data)
  redis_call('XADD', stream, string.format('%d-0', record_end), 'data', data)
end

function calls.read_records(id, kind, after, max_bytes)
  local records, remaining_bytes, count = {}, tonumber(max_bytes), 1
  local start = after .. '-1'
  repeat
    local entries = redis_call('XRANGE', build_key(kind, id), start, '+', 'COUNT', count)
    for _, entry in ipairs(entries) do
      local data = entry[2][#entry[2]]
      records[#records + 1] = {tonumber(entry[1]:sub(1, -3)), data}
      remaining_bytes = remaining_bytes - #data
      if remaining_bytes <= 0 or #records == 2000 then return records end
      start = '(' .. entry[1]
    end
    local exhausted = #entries < count
    -- XRANGE copies whole entries, so the count follows the size of the latest one.
    count = exhausted or math.min(32, math.ceil(remaining_bytes / #records[#records][2]))
  until exhausted
  return records
end

function calls.publish_signal(topic, publish_command)
  redis_call(publish_command, prefix .. 'signals', topic)
end
