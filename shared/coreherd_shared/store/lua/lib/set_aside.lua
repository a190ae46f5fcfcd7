-- Keep the latest thousand where an administrator can see them. The rest are fields and values.
local function set_aside(stream, ...) call('XADD', stream, 'MAXLEN', '~', 1000, '*', ...) end
