-- `entries` is a hash from key to {version, value}. `entry-expiry` is a sorted set of the keys by expiry time.

local entries, entry_expiry = prefix .. 'entries', prefix .. 'entry-expiry'

local function delete_entry(key)
  redis_call('HDEL', entries, key)
  redis_call('ZREM', entry_expiry, key)
end

-- Returns {value, version, expiry time}, or nothing.
function calls.get_entry(key)
  local packed = redis_call('HGET', entries, key)
  if not packed then return end
  local version, value = unpack(cmsgpack.unpack(packed))
  return {value, version, redis_call('ZSCORE', entry_expiry, key)}
end

-- Without `version`, deletes the entry.
function calls.swap_entry(key, expected_version, version, value, expires)
  local packed = redis_call('HGET', entries, key)
  if (packed and cmsgpack.unpack(packed)[1] or '') ~= expected_version then return false end
  if version then
    redis_call('HSET', entries, key, cmsgpack.pack({version, value}))
    redis_call('ZADD', entry_expiry, expires, key)
  else
    delete_entry(key)
  end
  return true
end

-- Deletes up to `limit` tasks and `limit` entries. Returns whether more may have expired.
function calls.delete_expired(time, limit)
  local expired_tasks = list_by_score(task_expiry, time, limit)
  local expired_entries = list_by_score(entry_expiry, time, limit)
  for _, expired in ipairs(expired_tasks) do delete_task(expired[1]) end
  for _, expired in ipairs(expired_entries) do delete_entry(expired[1]) end
  return math.max(#expired_tasks, #expired_entries) == tonumber(limit)
end
