redis: coreherd service redis
gateway: coreherd service gateway
matcher_a: coreherd service matcher
matcher_b: coreherd service matcher
allocator_a: coreherd service allocator
allocator_b: coreherd service allocator
shepherd: coreherd service shepherd
agent: coreherd service agent
