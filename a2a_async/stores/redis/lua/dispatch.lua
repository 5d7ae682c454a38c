-- ARGV holds a series of calls, each a name, an argument count and the arguments. The reply holds each call's result
-- or error.

local replies, index = {}, 1
while ARGV[index] do
  local last_index = index + 1 + ARGV[index + 1]
  local ok, result = pcall(calls[ARGV[index]], unpack(ARGV, index + 2, last_index))
  if not ok then
    local message = result.err or result
    -- The client reads the error's type from its first word, and Redis 6 puts the script's position there.
    result = {err = message:match('READONLY .*') or message:match('OOM .*') or message}
  end
  replies[#replies + 1] = result or false
  index = last_index + 1
end
return replies
